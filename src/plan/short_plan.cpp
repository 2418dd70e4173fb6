#include "plan/short_plan.hpp"

#include <algorithm>
#include <utility>

namespace sharp {
namespace {

void add_sends(ShortPlan::Round& round, std::span<const Rank> peers, Place from) {
  for (bool repeats = false; const Rank peer : peers) {
    round.sends.push_back({peer, from, peers.size() == 1, std::exchange(repeats, true)});
  }
}

}  // namespace

// Sorting a round's steps is safe for eager messages only. A send copies its data at once, and a
// receive writes nothing until the round's copies are done. An alltoall in place depends on the
// latter, since it receives into blocks that the same round copies from.
std::optional<ShortPlan> ShortPlan::of(const Plan& plan) {
  const bool has_equal_blocks = plan.layout.blocks == 1 || plan.layout.sectioned;
  if (!has_equal_blocks || !plan.loops.empty() || plan.aggregation) return std::nullopt;
  ShortPlan sorted;
  Round open;
  std::size_t borrowed = 0;
  for (const Step& step : plan.steps) {
    const Move move{step.source(step.blocks), step.destination(step.blocks)};
    if (step.action == Action::wait) {
      sorted.rounds.push_back(std::exchange(open, {}));
    } else if (step.action == Action::copy) {
      open.copies.push_back(move);
    } else if (step.action == Action::include) {
      open.included = move.from;
    } else if (step.action == Action::reduce && open.included) {
      open.reduction = move;
      open.position = step.position;
      sorted.rounds.push_back(std::exchange(open, {}));
    } else if (step.action == Action::reduce) {
      const bool ends_round = !sorted.rounds.empty() && (&step - 1)->action == Action::wait;
      if (!ends_round || std::exchange(borrowed, 0) != sorted.rounds.back().receives.size()) {
        return std::nullopt;
      }
      sorted.rounds.back().reduction = move;
      sorted.rounds.back().position = step.position;
    } else if (step.action == Action::send) {
      // It may send what the copies so far have packed, so they get an earlier round of their own.
      if (step.buffer != Buffer::input && !open.copies.empty()) {
        sorted.rounds.emplace_back().copies = std::exchange(open.copies, {});
      }
      add_sends(open, plan.peers_of(step), move.from);
    } else {
      borrowed += static_cast<std::size_t>(step.action == Action::borrow);
      open.receives.push_back({step.index, move.to});
    }
  }
  if (!open.copies.empty()) sorted.rounds.push_back(std::move(open));
  const auto lacks = [&](auto part) {
    return std::ranges::all_of(sorted.rounds,
                               [&](const Round& round) { return (round.*part).empty(); });
  };
  sorted.is_one_way = lacks(&Round::sends) != lacks(&Round::receives);
  sorted.is_pairwise = plan.layout.widest == 1 && !sorted.rounds.empty() &&
                       std::ranges::all_of(sorted.rounds, [](const Round& round) {
                         return round.sends.size() <= 1 && round.receives.size() <= 1;
                       });
  return sorted;
}

}  // namespace sharp
