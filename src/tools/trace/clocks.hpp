#pragma once

#include <cstddef>
#include <cstdint>

#include "runs.hpp"

namespace sharp::trace {

struct Alignment {
  std::size_t clocks = 0;
  std::size_t unaligned = 0;  // Those that no join has compared with the first.
  std::uint64_t error = 0;    // The most that any other may be off from it, in nanoseconds.
};

// Sets each process's clock_offset from what the joins have measured, along the paths with the
// least error. A clock that none leads to goes by its host's calendar.
Alignment align_clocks(Run& run);

}  // namespace sharp::trace
