// Collectives that follow the group's domains, at however many levels it has. They send each byte
// out of a domain once at most, and into it once at most.

#include <map>
#include <ranges>
#include <utility>

#include "algo/hierarchy.hpp"
#include "algo/patterns.hpp"
#include "algo/planners.hpp"
#include "algo/schemes.hpp"
#include "algo/share_trees.hpp"

namespace sharp {
namespace {

Domains all_domains(const Task& task) {
  return {*task.shape, Hierarchy(*task.shape, task.rank, 0).everybody};
}

// The nth share is the section of the team's nth member, and ends there.
ShareTrees trees_of_sections(const Domains& domains) {
  return {domains, Team::in_rank_order(domains.team().size(), 0).ranks};
}

}  // namespace

// Up the tree and down again. Two or three outermost domains swap their totals instead, which saves
// a round and still takes at most two messages for each.
void allreduce_by_levels(PlanBuilder& plan, const Task& task) {
  constexpr Rank kMostThatSwap = 3;
  const Domains domains = all_domains(task);
  const std::vector<Domains::Family> families = domains.families();
  const Domains::Family& last = families.back();
  const bool swaps = last.starts.back() - last.starts.front() == task.shape->size() &&
                     last.leaders.size() <= kMostThatSwap;
  const auto below = std::span(families).first(families.size() - (swaps ? 1 : 0));
  reduce_up(plan, below, kOnlyBlock);
  if (swaps) kRecursiveMultiplying.emit(plan, last.leaders, kMostThatSwap, kOnlyBlock);
  spread_down(plan, below, kOnlyBlock);
}

void allreduce_by_levels_in_shares(PlanBuilder& plan, const Task& task) {
  const Domains domains = all_domains(task);
  const ShareTrees trees(domains);
  plan.lay_out(trees.layout());
  trees.reduce(plan);
  trees.spread(plan);
}

// A section enters a domain at one member, whose one write then serves the domain's other children.
void allgather_by_levels(PlanBuilder& plan, const Task& task) {
  const Domains domains = all_domains(task);
  const Team& owners = domains.team();
  const ShareTrees trees = trees_of_sections(domains);
  plan.lay_out(Layout::of_sections(owners.size(), 1));
  for (bool is_first = true; const ShareTrees::Round& round : std::views::reverse(trees.rounds())) {
    const Team& team = round.team;
    for (Rank member = 0; member < team.size(); ++member) {
      const auto [share, count] = round.collected[member];
      if (member != team.me && count > 0) plan.receive(team[member], in_output(owners[share]));
    }
    if (const auto [share, count] = round.collected[team.me]; count > 0) {
      plan.send(team.others(), share == owners.me ? in_input(0) : in_output(owners[share]));
    }
    if (std::exchange(is_first, false)) plan.copy(in_input(0), in_output(task.rank));
    plan.wait();
  }
}

// In place, the output is one of the input's sections, so it is written last.
void reduce_scatter_by_levels(PlanBuilder& plan, const Task& task) {
  const Domains domains = all_domains(task);
  const Team& owners = domains.team();
  const ShareTrees trees = trees_of_sections(domains);
  std::map<Rank, std::uint32_t> blocks;  // Of the work buffer, by share.
  const auto partial_result = [&](Rank share) {
    const auto next = static_cast<std::uint32_t>(blocks.size());
    return in_work_for(owners[share], blocks.try_emplace(share, next).first->second);
  };

  plan.lay_out(Layout::of_sections(owners.size(), 1));
  for (const ShareTrees::Round& round : trees.rounds()) {
    const auto operand = [&](Rank share) {
      return round.is_reduced ? partial_result(share) : in_input(owners[share]);
    };
    const Team& team = round.team;
    const Blocks mine = round.collected[team.me];
    if (mine.count > 0) borrow_from_others(plan, team, kOnlyBlock, owners[mine.first]);
    for (Rank ahead = 1; ahead < team.size(); ++ahead) {
      const Blocks theirs = round.collected[(team.me + ahead) % team.size()];
      if (theirs.count > 0) plan.send(team.ahead(ahead), operand(theirs.first));
    }
    plan.wait();
    if (mine.count > 0) plan.reduce(operand(mine.first), team.me, partial_result(mine.first));
  }
  plan.copy(partial_result(owners.me), in_output(0));
}

}  // namespace sharp
