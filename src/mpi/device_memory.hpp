#pragma once

namespace sharp::mpi {

// Whether the process has loaded a GPU's driver. An MPI that takes device memory has done so by the
// time that it has started.
bool has_gpu_driver();

// Whether the processor can read the address as ordinary memory. It costs a system call, and needs
// no vendor's library. Where the system will not say, the answer is no.
bool is_host_memory(const void* address);

}  // namespace sharp::mpi
