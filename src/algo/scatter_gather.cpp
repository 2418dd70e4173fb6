// Reduce-scatter, then allgather (Rabenseifner, 2004). In each round a team cuts its part of the
// vector into shares, and each member goes on with one; the same rounds in reverse collect the
// result. A rank sends 2(p - 1)/p of the vector, the least possible, in a logarithmic number of
// rounds. Neighbours pair up first, while shares are large, since they are likeliest to share a
// host.

#include <ranges>
#include <vector>

#include "algo/patterns.hpp"
#include "algo/rounds.hpp"
#include "algo/schemes.hpp"

namespace sharp {
namespace {

Layout lay_out_scatter_gather(Rank members, Rank max_radix) {
  const Rounds rounds = factor(members, max_radix);
  if (rounds.radices.empty()) return {};
  return {.blocks = rounds.members, .widest = rounds.members / rounds.radices.front()};
}

void emit_scatter_gather(PlanBuilder& plan, const Team& team, Rank max_radix, Blocks range) {
  const Rounds rounds = factor(team.size(), max_radix);
  on_core(plan, team, rounds.members, range, [&](const Team& core) {
    struct Level {
      Team partners;
      Shares shares;
    };
    std::vector<Level> levels;
    Blocks mine = range;
    Rank stride = 1;
    for (const Rank radix : rounds.radices) {
      const std::uint32_t width = mine.count / radix;
      const Level& level =
          levels.emplace_back(Level{core.along(stride, radix), {{mine.first, width}, width}});
      reduce_scatter(plan, level.partners, level.shares);
      mine = level.shares.of(level.partners.me);
      stride *= radix;
    }
    for (const Level& level : std::views::reverse(levels)) {
      allgather(plan, level.partners, level.shares);
    }
  });
}

}  // namespace

constinit const Scheme kScatterGather{lay_out_scatter_gather, emit_scatter_gather};

}  // namespace sharp
