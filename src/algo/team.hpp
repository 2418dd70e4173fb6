#pragma once

#include <cstdint>
#include <vector>

#include "topo/shape.hpp"

namespace sharp {

// The ranks that run a scheme together, in order, as one of them sees them.
struct Team {
  std::vector<Rank> ranks;
  Rank me = 0;  // An index into `ranks`.

  static Team in_rank_order(Rank size, Rank rank);

  Rank size() const { return static_cast<Rank>(ranks.size()); }
  Rank operator[](Rank index) const { return ranks[index]; }
  // The member so many places before or after this one, going round.
  Rank behind(Rank steps) const { return ranks[(me + size() - steps) % size()]; }
  Rank ahead(Rank steps) const { return ranks[(me + steps) % size()]; }

  // The first `count` members, of which this rank must be one.
  Team first(Rank count) const;

  // The members whose index differs from this rank's in one digit only: the digit of weight
  // `stride` in base `radix`. The last such team may be short.
  Team along(std::uint64_t stride, std::uint64_t radix) const;

  // All but this rank, starting from the next, so that not everybody sends to the first at once.
  std::vector<Rank> others() const;
};

}  // namespace sharp
