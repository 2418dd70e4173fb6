#include "algo/runs.hpp"

#include <algorithm>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"

namespace sharp {

Runs::Runs(const Shape& shape, const Team& team, Level level) {
  for (Rank first = 0, end = 0; first < team.size(); first = end) {
    while (end < team.size() && shape.crossing(team[end], team[first]) < level) ++end;
    if (first <= team.me && team.me < end) {
      own = {{team.ranks.begin() + first, team.ranks.begin() + end}, team.me - first};
      firsts.me = lasts.me = firsts.size();
    }
    firsts.ranks.push_back(team[first]);
    lasts.ranks.push_back(team[end - 1]);
  }
}

void Runs::reduce(PlanBuilder& plan, Rank root, Blocks blocks) const {
  const auto roots_run =
      static_cast<Rank>(std::ranges::lower_bound(lasts.ranks, root) - lasts.ranks.begin());
  Team collectors = firsts;
  collectors.ranks[roots_run] = root;
  const Rank collector = collectors[collectors.me] - own[0];
  reduce_to_member(plan, own, kWidestTeam, collector, blocks);
  if (own.me == collector) {
    reduce_to_member(plan, collectors, Hierarchy::kRemoteRadix, roots_run, blocks);
  }
}

}  // namespace sharp
