// Allreduce for operations that do not commute. The schemes keep their operands in order if they
// cover the whole team. Otherwise they fold distant members together, so here neighbours pair up
// first, until a team is left that the scheme covers.

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"
#include "algo/rounds.hpp"
#include "algo/runs.hpp"
#include "algo/schemes.hpp"

namespace sharp {
namespace {

void emit_in_order(PlanBuilder& plan, const Scheme& scheme, Rank radix, const Team& team,
                   Blocks range) {
  const Rank pairs = team.size() - factor(team.size(), radix).members;
  const Team pair = team.me < 2 * pairs ? team.along(1, 2) : Team{{team[team.me]}, 0};
  Team core{{}, team.me < 2 * pairs ? team.me / 2 : team.me - pairs};
  for (Rank member = 0; member < team.size(); member += member < 2 * pairs ? 2 : 1) {
    core.ranks.push_back(team[member]);
  }

  plan.in_pieces(range, [&](Blocks piece) { reduce_to_first(plan, pair, 2, piece); });
  if (pair.me == 0) scheme.emit(plan, core, radix, range);
  plan.in_pieces(range, [&](Blocks piece) { spread_from_first(plan, pair, 2, piece); });
}

}  // namespace

void plan_in_order(PlanBuilder& plan, const Scheme& scheme, Rank radix, const Task& task) {
  const Layout layout = scheme.layout(task.shape->size(), radix);
  plan.lay_out(layout);
  emit_in_order(plan, scheme, radix, Team::in_rank_order(task.shape->size(), task.rank),
                {0, layout.blocks});
}

void allreduce_in_order_by_runs(PlanBuilder& plan, const Task& task) {
  const Runs runs(*task.shape, Team::in_rank_order(task.shape->size(), task.rank));
  reduce_to_first(plan, runs.own, kWidestTeam, kOnlyBlock);
  if (runs.own.me == 0) emit_in_order(plan, kRecursiveMultiplying, 2, runs.firsts, kOnlyBlock);
  spread_from_first(plan, runs.own, kWidestTeam, kOnlyBlock);
}

}  // namespace sharp
