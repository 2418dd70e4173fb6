// Data flows only towards higher ranks, so no rank waits for a higher one unless a message is long.
// Partial results stay in the work buffer, and the output is written once.

#include <algorithm>
#include <vector>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"
#include "algo/runs.hpp"

namespace sharp {
namespace {

constexpr Place kOperand = in_input(0);
constexpr Place kResult = in_output(0);
constexpr Place kPartial = in_work(0);
constexpr Place kCarry = in_work(1);  // What comes from the ranks, or the runs, before this one.

// The scan of Hillis and Steele (1986), with any radix: each round multiplies the number of members
// that a partial result covers. Returns where the result is, which for the first member is `own`.
Place scan_team(PlanBuilder& plan, const Team& team, Rank radix, Place own, Place partial,
                Place result) {
  for (std::uint64_t stride = 1; stride < team.size(); stride *= radix) {
    const auto lower = static_cast<Rank>(std::min<std::uint64_t>(radix - 1, team.me / stride));
    for (Rank back = lower; back > 0; --back) {
      plan.borrow(team[static_cast<Rank>(team.me - back * stride)], kOnlyBlock);
    }
    std::vector<Rank> higher;
    for (std::uint64_t member = team.me + stride; member < team.size() && higher.size() + 1 < radix;
         member += stride) {
      higher.push_back(team[static_cast<Rank>(member)]);
    }
    if (!higher.empty()) plan.send(higher, own);
    if (lower > 0 || !higher.empty()) plan.wait();
    if (lower == 0) continue;
    const Place next = team.me < stride * radix ? result : partial;
    plan.reduce(own, lower, next);
    own = next;
  }
  return own;
}

// Each member passes its operand to the next. A scan by the team that this returns, which lacks the
// first member, is then an exclusive one.
Team shift(PlanBuilder& plan, const Team& team, Place from, Place to) {
  if (team.me > 0) plan.receive(team[team.me - 1], to);
  if (team.me + 1 < team.size()) plan.send(team[team.me + 1], from);
  if (team.size() > 1) plan.wait();
  return {{team.ranks.begin() + 1, team.ranks.end()}, team.me - 1};
}

// `scan(team, own)` is inclusive, and returns where it has left the result.
void plan_with(PlanBuilder& plan, const Task& task, bool is_exclusive, auto scan) {
  Team team = Team::in_rank_order(task.shape->size(), task.rank);
  Place own = kOperand;
  plan.lay_out(Layout::of_sections(1, 1), Buffer::work);
  if (is_exclusive) {
    own = team.size() == 2 ? kResult : kPartial;
    team = shift(plan, team, kOperand, own);
    if (task.rank == 0) return;
  }
  own = scan(team, own);
  if (own.buffer != Buffer::output) plan.copy(own, kResult);
}

}  // namespace

void scan_by_multiplying(PlanBuilder& plan, const Task& task, bool is_exclusive, Rank radix) {
  plan_with(plan, task, is_exclusive, [&](const Team& team, Place own) {
    return scan_team(plan, team, radix, own, kPartial, kResult);
  });
}

// Each run, of a host or else of a cache, scans by itself. The runs' last ranks scan their totals,
// and hand the outcome back.
void scan_by_runs(PlanBuilder& plan, const Task& task, bool is_exclusive) {
  plan_with(plan, task, is_exclusive, [&](const Team& team, Place own) {
    const Runs runs(*task.shape, team, task.shape->hosts() > 1 ? Level::host : Level::cache);
    const bool is_first_run = runs.lasts.me == 0;
    own = scan_team(plan, runs.own, kWidestTeam, own, kPartial, is_first_run ? kResult : kPartial);
    if (runs.own.me + 1 == runs.own.size()) {
      const Team later = shift(plan, runs.lasts, own, kCarry);
      if (!is_first_run) scan_team(plan, later, Hierarchy::kRemoteRadix, kCarry, kCarry, kCarry);
    }
    if (is_first_run) return own;

    const Team from_last{{runs.own.ranks.rbegin(), runs.own.ranks.rend()},
                         runs.own.size() - 1 - runs.own.me};
    plan.take_as_own(Buffer::work);
    spread_from_first(plan, from_last, kWidestTeam, kCarry.blocks);
    plan.combine(kCarry, own, kResult);
    return kResult;
  });
}

// Each rank sends the vector once, so it crosses the network once for each run.
void scan_by_chain(PlanBuilder& plan, const Task& task, bool is_exclusive) {
  const bool is_last = task.rank + 1 == task.shape->size();
  plan.lay_out(Layout::of_sections(1, 1));
  Place total = kOperand;
  Place result = is_exclusive || task.rank > 0 ? kResult : kOperand;
  if (task.rank > 0 && !is_exclusive) {
    plan.borrow(task.rank - 1, kOnlyBlock);
    plan.wait();
    plan.reduce(kOperand, 1, total = kResult);
  } else if (task.rank > 0) {
    // In place, the result would overwrite the operand that the next rank's result needs.
    plan.receive(task.rank - 1, result = is_last ? kResult : kCarry);
    plan.wait();
    if (!is_last) plan.combine(kCarry, kOperand, total = kPartial);
  }
  if (!is_last) plan.send(task.rank + 1, total);
  if (result.buffer != Buffer::output) plan.copy(result, kResult);
  if (!is_last) plan.wait();
}

}  // namespace sharp
