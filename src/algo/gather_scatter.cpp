// Long sections go straight between their rank and the root, and so cross the network once. Short
// ones are bundled by host, and go through a tree of the leaders.

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"

namespace sharp {

void gather_directly(PlanBuilder& plan, const Task& task) {
  const Rank size = task.shape->size();
  plan.lay_out(Layout::of_sections(size, 1));
  if (task.rank == task.root) {
    const Team all = Team::in_rank_order(size, task.root);
    in_rounds(plan, 1, size, [&](Rank first, Rank end) {
      for (Rank i = first; i < end; ++i) plan.receive(all.ahead(i), in_output(all.ahead(i)));
      if (first == 1) plan.copy(in_input(0), in_output(task.root));
    });
  } else {
    plan.send(task.root, in_input(0));
    plan.wait();
  }
}

void scatter_directly(PlanBuilder& plan, const Task& task) {
  const Rank size = task.shape->size();
  plan.lay_out(Layout::of_sections(size, 1));
  if (task.rank == task.root) {
    for (const Rank rank : Team::in_rank_order(size, task.root).others()) {
      plan.send(rank, in_input(rank));
    }
    plan.copy(in_input(task.root), in_output(0));
  } else {
    plan.receive(task.root, in_output(0));
  }
  plan.wait();
}

void gather_by_tree(PlanBuilder& plan, const Task& task) {
  const Hierarchy hosts(*task.shape, task.rank, task.root);
  plan.lay_out(Layout::of_sections(task.shape->size(), task.shape->size()));
  plan.copy(in_input(0), in_work(hosts.everybody.me));
  hosts.gather(plan);
  if (task.rank == task.root) hosts.unpack(plan);
}

void scatter_by_tree(PlanBuilder& plan, const Task& task) {
  const Hierarchy hosts(*task.shape, task.rank, task.root);
  plan.lay_out(Layout::of_sections(task.shape->size(), task.shape->size()));
  if (task.rank == task.root) hosts.pack(plan);
  hosts.scatter(plan);
  plan.copy(in_work(hosts.everybody.me), in_output(0));
}

}  // namespace sharp
