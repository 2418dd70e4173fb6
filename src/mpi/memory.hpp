#pragma once

#include "mpi/library.hpp"

// MPI_Alloc_mem and MPI_Free_mem. Each returns false if the call is for MPI.
namespace sharp::mpi {

bool allocate_shared(MPI_Aint size, MPI_Info info, void* address) noexcept;
bool free_shared(void* memory) noexcept;

}  // namespace sharp::mpi
