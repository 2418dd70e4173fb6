#include <bit>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"
#include "algo/schemes.hpp"

namespace sharp {
namespace {

constexpr Rank kTwoLevelRadix = 2;

// `order` is that of `across`, if aggregators may share in it.
void emit_across(PlanBuilder& plan, const Scheme& across, std::optional<FoldOrder> order,
                 const Team& team, Blocks range, Rank shares, std::uint32_t stripes) {
  const auto exchange = [&] {
    const Buffer operand = plan.own();
    const std::uint32_t width = range.count / stripes;
    for (std::uint32_t stripe = 0; stripe < stripes; ++stripe) {
      plan.take_as_own(operand);
      across.emit(plan, team, kTwoLevelRadix, {range.first + stripe * width, width});
    }
  };
  if (!order || team.size() == 1) return exchange();
  plan.offload({*order, team.ranks, team.me, range.first / range.count, shares}, range, exchange);
}

// That of one leader's share.
Layout lay_out_across(const Scheme& across, const Task& task) {
  const Layout stripe = across.layout(task.shape->hosts(), kTwoLevelRadix);
  return {.blocks = task.stripes * stripe.blocks, .widest = stripe.widest};
}

}  // namespace

void plan_two_level(PlanBuilder& plan, const Scheme& across, Rank max_leaders, const Task& task,
                    std::optional<FoldOrder> order) {
  const Hierarchy hosts(*task.shape, task.rank, 0);
  const Rank leader_count = count_leaders(*task.shape, max_leaders);
  const Layout share = lay_out_across(across, task);
  const Layout layout{.blocks = leader_count * share.blocks, .widest = share.widest};

  plan.lay_out(layout);
  on_core(plan, hosts.neighbours, leader_count, {0, layout.blocks}, [&](const Team& leaders) {
    const Blocks first_share{0, share.blocks};
    plan.in_pieces(first_share,
                   [&](Blocks piece) { reduce_scatter(plan, leaders, {piece, share.blocks}); });
    emit_across(plan, across, order, hosts.counterparts(),
                {leaders.me * share.blocks, share.blocks}, leader_count, task.stripes);
    plan.in_pieces(first_share,
                   [&](Blocks piece) { allgather(plan, leaders, {piece, share.blocks}); });
  });
}

bool hosts_are_subtrees(const Shape& shape) {
  const Rank each = shape.largest_host();
  if (each > 1 && !(std::has_single_bit(each) && std::has_single_bit(shape.size()))) return false;
  for (Rank rank = 0; rank < shape.size(); ++rank) {
    if (shape.host_of(rank) != rank / each) return false;
  }
  return true;
}

void allreduce_reproducibly_by_host(PlanBuilder& plan, const Task& task) {
  const Hierarchy hosts(*task.shape, task.rank, 0);
  const Layout layout = lay_out_across(kScatterGather, task);
  const Blocks all{0, layout.blocks};

  plan.lay_out(layout);
  plan.in_pieces(all, [&](Blocks piece) { reduce_to_first(plan, hosts.neighbours, 2, piece); });
  if (hosts.leads()) {
    emit_across(plan, kScatterGather, FoldOrder::tree, hosts.leaders, all, 1, task.stripes);
  }
  plan.in_pieces(all, [&](Blocks piece) {
    spread_from_first(plan, hosts.neighbours, Hierarchy::kLocalRadix, piece);
  });
}

}  // namespace sharp
