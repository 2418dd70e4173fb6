#pragma once

#include <optional>

#include "mpi/kind.hpp"
#include "mpi/library.hpp"
#include "mpi/operand.hpp"

// What the entry points of C and Fortran call.
namespace sharp::mpi {

// A reduction or a broadcast has its one count and datatype in both buffers.
struct Call {
  Kind kind;
  MPI_Comm comm;
  Buffer send{};
  Buffer receive{};
  int root = 0;
  MPI_Op op{};
};

// Runs the call on the provider and gives MPI's return code, or gives nothing if MPI is to run it.
// For a correct program, that choice is the same on all ranks.
std::optional<int> offer(const Call& call) noexcept;

// MPI's own function, or null if it has none that takes large counts.
void* find_original(Kind kind, bool has_large_counts);

// MPI_Init_thread, or with a null `provided`, MPI_Init.
int initialize(int* argc, char*** argv, int required, int* provided) noexcept;

}  // namespace sharp::mpi
