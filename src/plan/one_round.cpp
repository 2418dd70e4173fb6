#include "plan/one_round.hpp"

#include <algorithm>

namespace sharp {

std::optional<OneRound> OneRound::of(const Plan& plan) {
  const auto count = [&](Action action) {
    return std::ranges::count(plan.steps, action, &Step::action);
  };
  const bool reduces = count(Action::reduce) > 0;
  if ((plan.layout.blocks > 1 && !plan.layout.sectioned) || plan.work_blocks > 0 ||
      !plan.loops.empty() || count(Action::wait) != 1 || count(Action::copy) > 1 ||
      count(reduces ? Action::receive : Action::borrow) > 0 ||
      plan.steps.back().action != (reduces ? Action::reduce : Action::wait)) {
    return std::nullopt;
  }

  OneRound round;
  for (const Step& step : plan.steps) {
    if (step.action == Action::wait) continue;
    const bool receives = step.action == Action::receive || step.action == Action::borrow;
    if (step.blocks.count != 1 || (!receives && step.buffer != Buffer::input)) return std::nullopt;
    const Move move{step.blocks.first, step.moved(step.blocks).first};
    if (receives) {
      round.receives.push_back({step.index, step.blocks.first, false});
    } else if (step.action == Action::copy) {
      round.copy = move;
    } else if (step.action == Action::reduce) {
      round.reduction = move;
      round.position = step.position;
    } else {
      for (bool repeats = false; const Rank peer : plan.peers_of(step)) {
        round.sends.push_back({peer, step.blocks.first, repeats, plan.peers_of(step).size() == 1});
        repeats = true;
      }
    }
  }
  return round;
}

}  // namespace sharp
