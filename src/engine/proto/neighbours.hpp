#pragma once

#include "base/collective.hpp"

namespace sharp {

// Visits the members 1, 2, 4... places before and after a rank, with which its join has made
// connections. News that each member passes on once in this way reaches all in log p hops, and in a
// partition all of a run of ranks on one side.
void for_each_neighbour(Rank rank, Rank size, auto visit) {
  for (Rank distance = 1; distance < size; distance *= 2) {
    const Rank before = (rank + size - distance) % size;
    const Rank after = (rank + distance) % size;
    visit(before);
    if (after != before) visit(after);
  }
}

}  // namespace sharp
