// The vector goes from leader to leader, and each passes it on within its host. A tree reaches all
// in the fewest rounds. In a chain no leader sends it to the network more than once, and the chunks
// of a long vector keep every hop busy.

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"

namespace sharp {

void broadcast_by_tree(PlanBuilder& plan, const Task& task) {
  const Hierarchy hosts(*task.shape, task.rank, task.root);
  if (hosts.leads()) spread_from_first(plan, hosts.leaders, Hierarchy::kRemoteRadix, kOnlyBlock);
  hosts.spread_on_host(plan, kOnlyBlock);
}

void broadcast_by_chain(PlanBuilder& plan, const Task& task) {
  const Hierarchy hosts(*task.shape, task.rank, task.root);
  const Team& chain = hosts.leaders;
  if (hosts.leads() && chain.me > 0) {
    plan.receive(chain[chain.me - 1], kOnlyBlock);
    plan.wait();
  }
  if (hosts.leads() && chain.me + 1 < chain.size()) {
    plan.send(chain[chain.me + 1], kOnlyBlock);
    plan.wait();
  }
  hosts.spread_on_host(plan, kOnlyBlock);
}

}  // namespace sharp
