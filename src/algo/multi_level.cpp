// Allreduces that follow the group's domains, at however many levels it has. Both send each byte of
// the vector out of a domain once, and into it once.

#include "algo/hierarchy.hpp"
#include "algo/planners.hpp"
#include "algo/schemes.hpp"
#include "algo/share_trees.hpp"

namespace sharp {
namespace {

Domains all_domains(const Task& task) {
  return {*task.shape, Hierarchy(*task.shape, task.rank, 0).everybody};
}

}  // namespace

// Up the tree and down again. Two or three outermost domains swap their totals instead, which saves
// a round and still takes at most two messages for each.
void allreduce_by_levels(PlanBuilder& plan, const Task& task) {
  constexpr Rank kMostThatSwap = 3;
  const Domains domains = all_domains(task);
  const std::vector<Domains::Family> families = domains.families();
  const Domains::Family& last = families.back();
  const bool swaps = last.starts.back() - last.starts.front() == task.shape->size() &&
                     last.leaders.size() <= kMostThatSwap;
  const auto below = std::span(families).first(families.size() - (swaps ? 1 : 0));
  reduce_up(plan, below, kOnlyBlock);
  if (swaps) kRecursiveMultiplying.emit(plan, last.leaders, kMostThatSwap, kOnlyBlock);
  spread_down(plan, below, kOnlyBlock);
}

void allreduce_by_levels_in_shares(PlanBuilder& plan, const Task& task) {
  const Domains domains = all_domains(task);
  const ShareTrees trees(domains);
  plan.lay_out(trees.layout());
  trees.reduce(plan);
  trees.spread(plan);
}

}  // namespace sharp
