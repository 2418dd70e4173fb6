#pragma once

#include "mpi/library.hpp"

// The program's buffers: those that the provider shares, and those in a device's memory.
namespace sharp::mpi {

// MPI_Alloc_mem and MPI_Free_mem. Each returns false if the call is for MPI.
bool allocate_shared(MPI_Aint size, MPI_Info info, void* address) noexcept;
bool free_shared(void* memory) noexcept;

// Whether the process has loaded a GPU's driver. An MPI that takes device memory has done so by the
// time that it has started.
bool has_gpu_driver();

// Whether the processor can read the address as ordinary memory. It costs a system call, and needs
// no vendor's library. Where the system will not say, the answer is no.
bool is_host_memory(const void* address);

}  // namespace sharp::mpi
