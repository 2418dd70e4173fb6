#pragma once

#include <optional>

#include "mpi/call.hpp"
#include "mpi/communicators.hpp"

namespace sharp::mpi {

// Runs the call on the provider and gives MPI's return code, or gives nothing if MPI is to run it.
// For a correct program, that choice is the same on all ranks.
// `known` is the call's communicator, or null.
std::optional<int> offer(const Call& call, Communicator* known) noexcept;

// For the report: one that went to a PMPI tool, and did not come back to be offered.
void count_call_of_tool(Kind kind) noexcept;

}  // namespace sharp::mpi
