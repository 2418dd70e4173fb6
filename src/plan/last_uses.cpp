#include "plan/last_uses.hpp"

#include <ranges>
#include <utility>
#include <vector>

namespace sharp {
namespace {

// Without sections, a block stands for the same elements in every buffer, and those may be one.
void mark_by_block(Plan& plan) {
  std::vector<std::pair<std::size_t, Blocks>> unrolled;
  for (Cursor cursor(plan); !cursor.done(); cursor.advance()) {
    unrolled.emplace_back(&cursor.step() - plan.steps.data(), cursor.blocks());
    plan.steps[unrolled.back().first].is_last_use = true;
  }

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

}  // namespace sharp
