#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.hpp"

namespace sharp {

// One team's steps from `offload` to `collect`, as an allreduce of its own. Its ranks are the
// hosts, its chunk is the offloaded blocks, and its inputs are the operands at `offload`.
struct OffloadedSteps {
  FoldOrder order{};
  std::uint32_t share = 0;
  std::vector<Plan> plans;
};

// For the verifier, from the well-formed plans of all ranks. Throws Error if the members of a team
// disagree, or if their steps depend on anything else, or change anything else, than that
// allreduce.
std::vector<OffloadedSteps> isolate_offloaded_steps(std::span<const Plan> plans);

}  // namespace sharp
