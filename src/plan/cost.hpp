#pragma once

#include <cstddef>
#include <cstdint>

#include "plan/plan.hpp"
#include "plan/shape.hpp"

namespace sharp {

// For each byte of each operand of a reduction, some of which another core has just written.
inline constexpr std::uint64_t kOperandBytePs = 40;

// Estimates, in picoseconds, how long a collective of `bytes` takes, from rank 0's plan: every
// algorithm gives that rank as much work as any other. `senders` ranks of its host use the network
// at the same time.
std::uint64_t estimate_time(const Plan& plan, const Shape& shape, Rank senders, std::size_t bytes);

}  // namespace sharp
