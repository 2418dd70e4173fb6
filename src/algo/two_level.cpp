#include "algo/two_level.hpp"

#include <algorithm>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"

namespace sharp {

Rank count_leaders(const Shape& shape, Rank max_leaders) {
  Rank leaders = max_leaders;
  for (const std::vector<Rank>& host : shape.ranks_by_host()) {
    leaders = std::min(leaders, static_cast<Rank>(host.size()));
  }
  return leaders;
}

Plan plan_two_level(const Scheme& across, Rank radix, Rank max_leaders, const Shape& shape,
                    Rank rank) {
  const std::vector<std::vector<Rank>> hosts = shape.ranks_by_host();
  const std::vector<Rank>& here = hosts[shape.host_of(rank)];
  const Team neighbours{here, static_cast<Rank>(std::ranges::find(here, rank) - here.begin())};

  const Rank leader_count = count_leaders(shape, max_leaders);
  const Layout share = across.layout(shape.hosts(), radix);
  const Layout layout{.blocks = leader_count * share.blocks, .widest = share.widest};

  PlanBuilder plan(layout);
  on_core(plan, neighbours, leader_count, {0, layout.blocks}, [&](const Team& leaders) {
    Team counterparts{{}, shape.host_of(rank)};
    for (const std::vector<Rank>& host : hosts) counterparts.ranks.push_back(host[leaders.me]);

    const Blocks first_share{0, share.blocks};
    plan.in_pieces(first_share,
                   [&](Blocks piece) { reduce_scatter(plan, leaders, {piece, share.blocks}); });
    across.emit(plan, counterparts, radix, {leaders.me * share.blocks, share.blocks});
    plan.in_pieces(first_share,
                   [&](Blocks piece) { allgather(plan, leaders, {piece, share.blocks}); });
  });
  return std::move(plan).finish();
}

}  // namespace sharp
