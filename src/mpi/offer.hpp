#pragma once

#include <optional>

#include "mpi/call.hpp"

namespace sharp::mpi {

// Runs the call on the provider and gives MPI's return code, or gives nothing if MPI is to run it.
// For a correct program, that choice is the same on all ranks.
std::optional<int> offer(const Call& call) noexcept;

}  // namespace sharp::mpi
