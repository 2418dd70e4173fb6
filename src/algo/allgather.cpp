#include <algorithm>
#include <vector>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"

namespace sharp {

// Everybody to everybody. On shared memory, one write serves a round's readers.
void allgather_directly(PlanBuilder& plan, const Task& task) {
  const Rank size = task.shape->size();
  const Team all = Team::in_rank_order(size, task.rank);
  const std::vector<Rank> others = all.others();
  plan.lay_out(Layout::of_sections(size, 1));
  in_rounds(plan, 1, size, [&](Rank first, Rank end) {
    for (Rank i = first; i < end; ++i) plan.receive(all.behind(i), in_output(all.behind(i)));
    plan.send(std::span(others).subspan(first - 1, end - first), in_input(0));
    if (first == 1) plan.copy(in_input(0), in_output(task.rank));
  });
}

// Leaders collect their hosts' sections, and then run the algorithm of Bruck and others (1997): in
// each round, one that has the sections of n hosts gets n more from each of three others.
void allgather_by_bruck(PlanBuilder& plan, const Task& task) {
  const Rank size = task.shape->size();
  const Hierarchy hosts = Hierarchy::from_own_host(*task.shape, task.rank);
  const HostIndex count = hosts.leaders.size();
  const auto sections_of = [&](HostIndex first, HostIndex end) {
    return in_work(hosts.starts[first], hosts.starts[end] - hosts.starts[first]);
  };

  plan.lay_out(Layout::of_sections(size, size), Buffer::work);
  plan.copy(in_input(0), in_work(hosts.everybody.me));
  hosts.gather_on_host(plan);
  for (HostIndex have = 1; hosts.leads() && have < count; have *= Hierarchy::kRemoteRadix) {
    const HostIndex reach = std::min(have * Hierarchy::kRemoteRadix, count);
    for (HostIndex far = have; far < reach; far += have) {
      plan.receive(hosts.leaders[far], sections_of(far, std::min(far + have, count)));
    }
    for (HostIndex far = have; far < reach; far += have) {
      plan.send(hosts.leaders[count - far], sections_of(0, std::min(have, count - far)));
    }
    plan.wait();
  }
  plan.take_as_own(Buffer::work);
  hosts.spread_on_host(plan, {0, size});
  hosts.unpack(plan);
}

// Each section goes round a ring that visits the hosts in turn, and so enters each of them once.
void allgather_by_ring(PlanBuilder& plan, const Task& task) {
  const Team ring = Hierarchy(*task.shape, task.rank, 0).everybody;
  plan.lay_out(Layout::of_sections(ring.size(), 1));
  for (Rank round = 0; round + 1 < ring.size(); ++round) {
    plan.receive(ring.behind(1), in_output(ring.behind(round + 1)));
    plan.send(ring.ahead(1), round == 0 ? in_input(0) : in_output(ring.behind(round)));
    if (round == 0) plan.copy(in_input(0), in_output(task.rank));
    plan.wait();
  }
}

}  // namespace sharp
