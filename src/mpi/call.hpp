#pragma once

#include "mpi/kind.hpp"
#include "mpi/library.hpp"
#include "mpi/operand.hpp"

namespace sharp::mpi {

// A reduction or a broadcast has its one count and datatype in both buffers.
struct Call {
  Kind kind{};
  MPI_Comm comm{};
  Buffer send{};
  Buffer receive{};
  int root = 0;
  MPI_Op op{};
};

}  // namespace sharp::mpi
