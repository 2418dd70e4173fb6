#pragma once

#include <sharp/trace.h>

#include <cstdint>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/platform.hpp"

namespace sharp {

// What torchrun, mpirun or Slurm has told this process.
struct Launch {
  std::uint32_t rank = SHARP_TRACE_NO_RANK;
  std::uint32_t size = 0;
  std::uint64_t job = 0;  // Digest of its name for the job, if it has given one.
};

Launch find_launch(const Environment& environment);

// Picks one of the job's ranks on this host to warn of a cause that all may meet. Most causes are
// met before the ranks can talk, or once they cannot, so they race for the name of a socket.
// Returns whether this rank has won, which holds until `claim` is closed.
bool claim_warning(const Launch& launch, std::string_view cause, Descriptor& claim);

}  // namespace sharp
