#include <algorithm>
#include <bit>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"
#include "algo/schemes.hpp"
#include "algo/share_trees.hpp"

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
  plan.lay_out({.blocks = leader_count * share.blocks, .widest = share.widest});

  const std::vector<Rank> leaders =
      Hierarchy::places_of_leaders(leader_count, hosts.neighbours.size());
  const ShareTrees trees(hosts.domains, leaders);
  trees.reduce(plan, share);
  if (const auto own = std::ranges::find(leaders, hosts.neighbours.me); own != leaders.end()) {
    const auto nth = static_cast<Rank>(own - leaders.begin());
    emit_across(plan, across, order, hosts.counterparts(nth, leader_count),
                {nth * share.blocks, share.blocks}, leader_count, task.stripes);
  }
  trees.spread(plan, share);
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
  Team by_rank = hosts.neighbours;
  std::ranges::sort(by_rank.ranks);
  by_rank.me =
      static_cast<Rank>(std::ranges::find(by_rank.ranks, task.rank) - by_rank.ranks.begin());
  plan.in_pieces(all, [&](Blocks piece) { reduce_to_first(plan, by_rank, 2, piece); });
  if (hosts.leads()) {
    emit_across(plan, kScatterGather, FoldOrder::tree, hosts.leaders, all, 1, task.stripes);
  }
  plan.in_pieces(all, [&](Blocks piece) { hosts.spread_on_host(plan, piece); });
}

}  // namespace sharp
