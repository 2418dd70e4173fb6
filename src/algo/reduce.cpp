// Only the root has an output, so the others keep their partial results in the work buffer.

#include <algorithm>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"
#include "algo/runs.hpp"
#include "algo/share_trees.hpp"

namespace sharp {
namespace {

Buffer home_of(const Task& task) {
  return task.rank == task.root ? Buffer::output : Buffer::work;
}

}  // namespace

void reduce_by_tree(PlanBuilder& plan, const Task& task) {
  plan.lay_out({}, home_of(task));
  Hierarchy(*task.shape, task.rank, task.root).reduce(plan, kOnlyBlock);
}

// A few ranks of each host reduce a share of the vector each. The shares go down a chain of the
// hosts to the root's, where the root collects them. No host sends or receives more than one
// vector.
void reduce_by_chain(PlanBuilder& plan, const Task& task) {
  const Hierarchy hosts(*task.shape, task.rank, task.root);
  const Rank shares = count_leaders(*task.shape, kMostShares);
  // With no port to feed, they gain nothing from a second socket, and the root would have to fetch
  // their shares from there.
  const Rank among = task.shape->hosts() > 1
                         ? hosts.neighbours.size()
                         : std::max(shares, task.shape->domain_size(Level::socket, task.root));
  const std::vector<Rank> sharers = Hierarchy::places_of_leaders(shares, among);
  plan.lay_out({.blocks = shares}, home_of(task));
  ShareTrees(hosts.domains, sharers).reduce(plan);

  const auto sharer = std::ranges::find(sharers, hosts.neighbours.me);
  if (sharer == sharers.end()) return;
  const Blocks mine{static_cast<Rank>(sharer - sharers.begin()), 1};
  const Team chain = hosts.counterparts(mine.first, shares);
  if (chain.me + 1 < chain.size()) {
    plan.borrow(chain[chain.me + 1], mine);
    plan.wait();
    plan.reduce(0, mine);
  }
  if (task.rank == task.root) {
    for (Rank share = 1; share < shares; ++share) {
      plan.receive(hosts.neighbours[sharers[share]], {share, 1});
    }
  } else {
    plan.send(chain.me > 0 ? chain[chain.me - 1] : task.root, mine);
  }
  plan.wait();
}

void reduce_in_order(PlanBuilder& plan, const Task& task) {
  plan.lay_out({}, home_of(task));
  reduce_to_member(plan, Team::in_rank_order(task.shape->size(), task.rank),
                   Hierarchy::kRemoteRadix, task.root, kOnlyBlock);
}

void reduce_in_order_by_runs(PlanBuilder& plan, const Task& task) {
  plan.lay_out({}, home_of(task));
  Runs(*task.shape, Team::in_rank_order(task.shape->size(), task.rank))
      .reduce(plan, task.root, kOnlyBlock);
}

void reduce_reproducibly(PlanBuilder& plan, const Task& task) {
  plan.lay_out({}, home_of(task));
  reduce_as_doubling_does(plan, Team::in_rank_order(task.shape->size(), task.rank), kOnlyBlock);
  if (task.root != 0) {
    if (task.rank == task.root) plan.receive(0, kOnlyBlock);
    if (task.rank == 0) plan.send(task.root, kOnlyBlock);
    plan.wait();
  }
}

}  // namespace sharp
