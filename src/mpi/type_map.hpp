#pragma once

#include <cstddef>
#include <vector>

#include "mpi/datatype.hpp"

// Where the bytes of a datatype lie, for memory that MPI_Pack may be unable to read.
namespace sharp::mpi {

// Bytes that follow each other both in the program's buffer and in its packed copy.
struct Run {
  MPI_Count offset;
  std::size_t packed_offset;
  std::size_t size;
};

// Appends the runs of `count` elements that begin at these offsets. Throws Failure or Reported.
void add_runs(std::vector<Run>& runs, const Datatype& type, std::size_t count, MPI_Count offset,
              std::size_t packed_offset);

}  // namespace sharp::mpi
