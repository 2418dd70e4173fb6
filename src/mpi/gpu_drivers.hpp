#pragma once

#include <link.h>

#include <atomic>
#include <cstdint>

#include "mpi/cuda_api.hpp"

namespace sharp::mpi {

// The device memory that a communicator's members must reckon with. Each value covers those before.
enum class DeviceMemory : std::uint8_t {
  none,
  cuda,  // A rank can recognise it, and stage it.
  any,   // Only MPI can reach it.
};

// The GPU drivers that the process has loaded. This never loads or initialises one.
//
// The program may load CUDA's at any time, so each call must look, and asking the dynamic linker
// takes a lock. But the linker appends every library to a list. While the one that was last at
// start-up has no successor, there is nothing to ask. A later library cannot take its place: that
// would have to stay loaded, and a program that reloads a plugin would then get the old code.
class GpuDrivers {
 public:
  static DeviceMemory survey();

  // Begins to watch the end of the list. It keeps the last library loaded for good, so call it when
  // that is one of sharp's own.
  static void watch();
  // Makes cuda() null from now on.
  static void ignore() { successor_ = &no_library_; }

  [[gnu::always_inline]] static bool may_have_cuda() {
    return __atomic_load_n(successor_.load(std::memory_order_acquire), __ATOMIC_RELAXED) != nullptr;
  }
  // Null unless the driver is loaded.
  static const cuda::Api* cuda() { return may_have_cuda() ? find_cuda() : nullptr; }

 private:
  static const cuda::Api* find_cuda();

  static inline constinit link_map placeholder_{};
  static inline constinit link_map* const some_library_ = &placeholder_;
  static inline constinit link_map* const no_library_ = nullptr;
  static inline constinit std::atomic<link_map* const*> successor_ = &some_library_;
};

}  // namespace sharp::mpi
