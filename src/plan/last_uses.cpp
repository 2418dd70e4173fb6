#include "plan/last_uses.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>
#include <vector>

namespace sharp {
namespace {

// The steps as they are run: the index of each in the plan, and its blocks in that pass.
using Unrolled = std::vector<std::pair<std::size_t, Blocks>>;

Unrolled unroll(const Plan& plan) {
  Unrolled unrolled;
  for (Cursor cursor(plan); !cursor.done(); cursor.advance()) {
    unrolled.emplace_back(&cursor.step() - plan.steps.data(), cursor.blocks());
  }
  return unrolled;
}

// Without sections, a block stands for the same elements in every buffer, and those may be one.
void mark_by_block(Plan& plan) {
  const Unrolled unrolled = unroll(plan);
  for (Step& step : plan.steps) step.is_last_use = true;

  std::vector<bool> is_reduced_later(plan.layout.blocks);
  std::vector<bool> is_read_later(plan.layout.blocks);
  for (const auto& [index, blocks] : std::views::reverse(unrolled)) {
    Step& step = plan.steps[index];
    const bool sends = step.action == Action::send;
    for (std::uint32_t block = blocks.first; block < blocks.first + blocks.count; ++block) {
      if ((sends ? is_reduced_later : is_read_later)[block]) step.is_last_use = false;
      if (step.action == Action::reduce) is_reduced_later[block] = true;
      if (step.action == Action::reduce || sends) is_read_later[block] = true;
    }
  }
}

// The sections of the output are written once, and are read only by a send from there.
void mark_by_section(Plan& plan) {
  bool is_output_read_later = false;
  for (Step& step : std::views::reverse(plan.steps)) {
    const bool sends_output = step.action == Action::send && step.buffer == Buffer::output;
    is_output_read_later |= sends_output;
    step.is_last_use = step.action == Action::send ? sends_output : !is_output_read_later;
  }
}

}  // namespace

void mark_last_uses(Plan& plan) {
  plan.layout.sectioned ? mark_by_section(plan) : mark_by_block(plan);
}

void mark_direct_writes(Plan& plan) {
  if (plan.layout.sectioned || plan.work_blocks > 0) return;
  for (Step& step : plan.steps) {
    step.offers_direct_write = step.action == Action::send && step.peer_count == 1;
  }

  const Unrolled unrolled = unroll(plan);
  std::vector<std::size_t> next_touch(plan.layout.blocks);  // These two index `unrolled`.
  std::unordered_map<Rank, std::size_t> next_message;
  for (std::size_t at = unrolled.size(); at-- > 0;) {
    const auto& [index, blocks] = unrolled[at];
    Step& step = plan.steps[index];
    const auto touches = std::span(next_touch).subspan(blocks.first, blocks.count);
    if (step.offers_direct_write) {
      const auto next = next_message.find(plan.peers_of(step).front());
      step.offers_direct_write =
          next != next_message.end() && unrolled[next->second].second == blocks &&
          plan.steps[unrolled[next->second].first].action == Action::receive &&
          std::ranges::all_of(touches, [&](std::size_t touch) { return touch == next->second; });
    }
    if (step.action == Action::receive || step.action == Action::borrow) {
      next_message[step.index] = at;
    }
    if (step.action != Action::borrow) std::ranges::fill(touches, at);
    if (step.action == Action::reduce) {
      std::ranges::fill(std::span(next_touch).subspan(step.moved(blocks).first, blocks.count), at);
    }
  }
}

}  // namespace sharp
