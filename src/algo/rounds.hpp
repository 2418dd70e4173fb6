#pragma once

#include <vector>

#include "topo/shape.hpp"

namespace sharp {

// Rounds in which teams exchange among themselves, for as many members as that can cover.
struct Rounds {
  std::vector<Rank> radices;  // The team size in each round.
  Rank members = 1;           // Their product.
};

// Covers as many of `size` members as possible with the fewest rounds of at most `max_radix`.
Rounds factor(Rank size, Rank max_radix);

}  // namespace sharp
