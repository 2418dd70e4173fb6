// Only the root has an output, so the others keep their partial results in the work buffer.

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"
#include "algo/runs.hpp"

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
  plan.lay_out({.blocks = shares}, home_of(task));
  fold_into_core(plan, hosts.neighbours, shares, {0, shares});
  if (hosts.neighbours.me >= shares) return;

  const Team sharers = hosts.neighbours.first(shares);
  const Team chain = hosts.counterparts();
  const Blocks mine{sharers.me, 1};
  reduce_scatter(plan, sharers, {{0, 1}, 1});
  if (chain.me + 1 < chain.size()) {
    plan.borrow(chain[chain.me + 1], mine);
    plan.wait();
    plan.reduce(0, mine);
  }
  if (task.rank == task.root) {
    for (Rank sharer = 1; sharer < shares; ++sharer) plan.receive(sharers[sharer], {sharer, 1});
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
