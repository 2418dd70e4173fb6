#pragma once

#include <optional>

#include "mpi/call.hpp"

// What the entry points of C and Fortran call.
namespace sharp::mpi {

// Runs the call on the provider and gives MPI's return code, or gives nothing if MPI is to run it.
// For a correct program, that choice is the same on all ranks.
std::optional<int> offer(const Call& call) noexcept;

// Turns the exception that is being handled into a return code.
int report_current(MPI_Comm comm) noexcept;

// MPI's own function, or null if it has none that takes large counts.
void* find_original(Kind kind, bool has_large_counts);

// MPI_Init_thread, or with a null `provided`, MPI_Init.
int initialize(int* argc, char*** argv, int required, int* provided) noexcept;

}  // namespace sharp::mpi
