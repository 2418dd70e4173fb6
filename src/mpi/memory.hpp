#pragma once

#include "mpi/library.hpp"

// MPI_Alloc_mem and MPI_Free_mem. A long buffer comes from the provider if it has one to give, and
// any other from MPI.
namespace sharp::mpi {

int allocate_memory(MPI_Aint size, MPI_Info info, void* address) noexcept;
int free_memory(void* memory) noexcept;

}  // namespace sharp::mpi
