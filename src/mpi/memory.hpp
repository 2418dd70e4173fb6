#pragma once

#include <cstdint>

#include "mpi/library.hpp"

// The program's buffers: those that the provider shares, and those in a device's memory.
namespace sharp::mpi {

// MPI_Alloc_mem and MPI_Free_mem. Each returns false if the call is for MPI.
bool allocate_shared(MPI_Aint size, MPI_Info info, void* address) noexcept;
bool free_shared(void* memory) noexcept;

// Whether the processor can read an address as ordinary memory. It costs a system call, and needs
// no vendor's library. The system may refuse to say.
enum class Access : std::uint8_t { allowed, refused, unknown };
Access probe(const void* address);

}  // namespace sharp::mpi
