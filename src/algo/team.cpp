#include "algo/team.hpp"

#include <numeric>

namespace sharp {

Team Team::in_rank_order(Rank size, Rank rank) {
  Team team{std::vector<Rank>(size), rank};
  std::iota(team.ranks.begin(), team.ranks.end(), 0);
  return team;
}

Team Team::first(Rank count) const {
  return {{ranks.begin(), ranks.begin() + count}, me};
}

Team Team::along(std::uint64_t stride, std::uint64_t radix) const {
  Team team{{}, static_cast<Rank>(me / stride % radix)};
  for (std::uint64_t index = me - team.me * stride; index < size() && team.size() < radix;
       index += stride) {
    team.ranks.push_back(ranks[index]);
  }
  return team;
}

std::vector<Rank> Team::others() const {
  std::vector<Rank> others(ranks.begin() + me + 1, ranks.end());
  others.insert(others.end(), ranks.begin(), ranks.begin() + me);
  return others;
}

}  // namespace sharp
