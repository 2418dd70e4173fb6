// In place, the output is one of the input's sections, so all of these write it last.

#include <algorithm>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"
#include "algo/runs.hpp"

namespace sharp {

// Each rank sends every other its section, and reduces what it gets.
void reduce_scatter_directly(PlanBuilder& plan, const Task& task) {
  const Team all = Team::in_rank_order(task.shape->size(), task.rank);
  plan.lay_out(Layout::of_sections(all.size(), 1));
  for (Rank first = 1; first < all.size(); first += kMaxFanIn) {
    const Rank end = std::min<Rank>(first + kMaxFanIn, all.size());
    for (Rank steps = first; steps < end; ++steps) {
      plan.borrow(all.behind(steps), kOnlyBlock, task.rank);
    }
    for (Rank steps = first; steps < end; ++steps) {
      plan.send(all.ahead(steps), in_input(all.ahead(steps)));
    }
    plan.wait();
    plan.reduce(first == 1 ? in_input(task.rank) : in_work_for(task.rank), 0,
                end == all.size() ? in_output(0) : in_work_for(task.rank));
  }
}

// Each section goes round a ring that visits the hosts in turn, collecting as it goes.
void reduce_scatter_by_ring(PlanBuilder& plan, const Task& task) {
  const Team ring = Hierarchy(*task.shape, task.rank, 0).everybody;
  plan.lay_out(Layout::of_sections(ring.size(), 1));
  for (Rank round = 1; round < ring.size(); ++round) {
    const Rank part = ring.behind(round + 1);
    plan.borrow(ring.behind(1), kOnlyBlock, part);
    plan.send(ring.ahead(1),
              round == 1 ? in_input(ring.behind(1)) : in_work_for(ring.behind(round)));
    plan.wait();
    plan.reduce(in_input(part), 1, round + 1 == ring.size() ? in_output(0) : in_work_for(part));
  }
}

namespace {

// Each section in turn goes down the chain of all ranks, and the last rank sends it to its owner.
// That result comes just as the owner passes on its last section, so nobody has to keep one.
void through_all_in_order(PlanBuilder& plan, Rank rank, Rank size) {
  const Rank last = size - 1;
  for (Rank part = 0; part <= size; ++part) {
    const bool collects = rank > 0 && part < size;
    if (collects) plan.borrow(rank - 1, kOnlyBlock, part);
    if (part == size && rank < last) plan.receive(last, in_output(0));
    if (part > 0 && (rank < last || part < size)) {
      plan.send(rank < last ? rank + 1 : part - 1,
                rank == 0 ? in_input(part - 1) : in_work_for(part - 1));
    }
    plan.wait();
    const bool is_own = rank == last && part == last;
    if (collects) plan.reduce(in_input(part), 1, is_own ? in_output(0) : in_work_for(part));
  }
}

// `reduce(hosts, blocks)` brings the whole result to rank 0, which hands it out by a tree.
void through_first(PlanBuilder& plan, const Task& task, auto reduce) {
  const Rank size = task.shape->size();
  const Hierarchy hosts(*task.shape, task.rank, 0);
  plan.lay_out(Layout::of_sections(size, size), Buffer::work);
  hosts.pack(plan);
  plan.take_as_own(Buffer::work);
  reduce(hosts, Blocks{0, size});
  hosts.scatter(plan);
  plan.copy(in_work(hosts.everybody.me), in_output(0));
}

}  // namespace

void reduce_scatter_by_tree(PlanBuilder& plan, const Task& task) {
  through_first(plan, task, [&](const Hierarchy& hosts, Blocks all) { hosts.reduce(plan, all); });
}

// In one round if a round can receive from all, and otherwise along a chain.
void reduce_scatter_in_order(PlanBuilder& plan, const Task& task) {
  const Team all = Team::in_rank_order(task.shape->size(), task.rank);
  plan.lay_out(Layout::of_sections(all.size(), 1));
  if (all.size() > kWidestTeam) return through_all_in_order(plan, task.rank, all.size());
  borrow_from_others(plan, all, kOnlyBlock, task.rank);
  for (const Rank rank : all.others()) plan.send(rank, in_input(rank));
  plan.wait();
  plan.reduce(in_input(task.rank), task.rank, in_output(0));
}

void reduce_scatter_in_order_by_tree(PlanBuilder& plan, const Task& task) {
  through_first(plan, task, [&](const Hierarchy& /*hosts*/, Blocks all) {
    Runs(*task.shape, Team::in_rank_order(all.count, task.rank)).reduce(plan, 0, all);
  });
}

void reduce_scatter_reproducibly(PlanBuilder& plan, const Task& task) {
  through_first(plan, task, [&](const Hierarchy& /*hosts*/, Blocks all) {
    reduce_as_doubling_does(plan, Team::in_rank_order(all.count, task.rank), all);
  });
}

}  // namespace sharp
