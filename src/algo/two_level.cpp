#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"
#include "algo/schemes.hpp"

namespace sharp {

void plan_two_level(PlanBuilder& plan, const Scheme& across, Rank max_leaders, const Task& task) {
  constexpr Rank kRadix = 2;
  const Hierarchy hosts(*task.shape, task.rank, 0);
  const Rank leader_count = count_leaders(*task.shape, max_leaders);
  const Layout share = across.layout(task.shape->hosts(), kRadix);
  const Layout layout{.blocks = leader_count * share.blocks, .widest = share.widest};

  plan.lay_out(layout);
  on_core(plan, hosts.neighbours, leader_count, {0, layout.blocks}, [&](const Team& leaders) {
    const Blocks first_share{0, share.blocks};
    plan.in_pieces(first_share,
                   [&](Blocks piece) { reduce_scatter(plan, leaders, {piece, share.blocks}); });
    across.emit(plan, hosts.counterparts(), kRadix, {leaders.me * share.blocks, share.blocks});
    plan.in_pieces(first_share,
                   [&](Blocks piece) { allgather(plan, leaders, {piece, share.blocks}); });
  });
}

}  // namespace sharp
