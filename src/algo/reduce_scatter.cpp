// In place, the output is one of the input's sections, so all of these write it last.

#include <algorithm>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"

namespace sharp {

// Each rank sends every other its section, and reduces what it gets.
void reduce_scatter_directly(PlanBuilder& plan, const Task& task) {
  const Team all = Team::in_rank_order(task.shape->size(), task.rank);
  plan.lay_out(Layout::of_sections(all.size(), 1));
  for (Rank first = 1; first < all.size(); first += kMaxFanIn) {
    const Rank end = std::min<Rank>(first + kMaxFanIn, all.size());
    for (Rank steps = first; steps < end; ++steps) plan.borrow(all.behind(steps), {0, 1});
    for (Rank steps = first; steps < end; ++steps) {
      plan.send(all.ahead(steps), in_input(all.ahead(steps)));
    }
    plan.wait();
    plan.reduce(first == 1 ? in_input(task.rank) : in_work(0), 0,
                end == all.size() ? in_output(0) : in_work(0));
  }
}

// Each section goes round a ring that visits the hosts in turn, collecting as it goes.
void reduce_scatter_by_ring(PlanBuilder& plan, const Task& task) {
  const Team ring = Hierarchy(*task.shape, task.rank, 0).everybody;
  plan.lay_out(Layout::of_sections(ring.size(), 1));
  for (Rank round = 1; round < ring.size(); ++round) {
    plan.borrow(ring.behind(1), {0, 1});
    plan.send(ring.ahead(1), round == 1 ? in_input(ring.behind(1)) : in_work(0));
    plan.wait();
    plan.reduce(in_input(ring.behind(round + 1)), 1,
                round + 1 == ring.size() ? in_output(0) : in_work(0));
  }
}

namespace {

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

void reduce_scatter_in_rank_order(PlanBuilder& plan, const Task& task) {
  through_first(plan, task, [&](const Hierarchy& /*hosts*/, Blocks all) {
    reduce_as_doubling_does(plan, Team::in_rank_order(all.count, task.rank), all);
  });
}

}  // namespace sharp
