#include "algo/rounds.hpp"

#include <algorithm>
#include <cstdint>

namespace sharp {

Rounds factor(Rank size, Rank max_radix) {
  std::size_t most_rounds = 0;
  for (std::uint64_t reach = 1; reach < size; reach *= max_radix) ++most_rounds;

  for (Rounds rounds{{}, size};; --rounds.members) {
    rounds.radices.clear();
    Rank rest = rounds.members;
    while (rest > 1 && rounds.radices.size() < most_rounds) {
      Rank radix = std::min(max_radix, rest);
      while (rest % radix != 0) --radix;
      rounds.radices.push_back(radix);
      rest /= radix;
    }
    if (rest == 1) return rounds;
  }
}

}  // namespace sharp
