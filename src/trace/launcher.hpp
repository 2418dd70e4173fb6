#pragma once

#include <sharp/trace.h>

#include <cstdint>

#include "base/platform.hpp"

namespace sharp {

// What mpirun or Slurm has told this process.
struct Launch {
  std::uint32_t rank = SHARP_TRACE_NO_RANK;
  std::uint32_t size = 0;
  std::uint64_t job = 0;  // Digest of its name for the job, if it has given one.
};

Launch find_launch(Platform& platform);

}  // namespace sharp
