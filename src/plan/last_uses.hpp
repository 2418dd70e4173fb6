#pragma once

#include "base/bytes.hpp"
#include "plan/plan.hpp"

namespace sharp {

// From this size, the last write to each part of an output goes past the caches. With its input,
// such an output fills a core's share of any last-level cache.
inline constexpr std::size_t kShortestStreamed = 4 * MiB;

// Sets Step::is_last_use throughout a plan.
void mark_last_uses(Plan& plan);
// And Step::invites_reply.
void mark_invitations(Plan& plan);

}  // namespace sharp
