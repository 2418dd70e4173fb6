#pragma once

#include "cuda_driver.hpp"

// What a test can see and change in the stand-in for CUDA's driver.
namespace sharp::cuda {

inline constexpr Result kInvalidValue = 1;
inline constexpr Result kOutOfMemory = 2;
inline constexpr Result kInvalidDevice = 101;
inline constexpr Result kInvalidContext = 201;
inline constexpr Result kIllegalAddress = 700;
inline constexpr Result kAlreadyRegistered = 712;
inline constexpr unsigned kHostMemory = 1;

struct StandIn {
  // Of the asynchronous copies, which only the interposer makes.
  struct Copies {
    std::size_t calls = 0;
    std::size_t pageable = 0;  // Their host memory was not pinned.
    std::size_t foreign = 0;   // The current context was of another device than the memory.
    std::size_t bytes_to_device = 0;
    std::size_t bytes_from_device = 0;
  };

  Copies copies{};
  std::size_t pending_copies = 0;
  std::size_t pointer_queries = 0;
  std::size_t registrations = 0;
  int retained_contexts = 0;
  int streams = 0;

  // What these calls return instead of working. The last is for every call, as after a kernel's
  // fault.
  Result register_error = kSuccess;
  Result copy_error = kSuccess;
  Result sticky_error = kSuccess;
  std::size_t max_pitch = 0x7fffffff;
  void* next_address = nullptr;  // Of the next allocation, if not null.

  // Lets the processor reach an allocation, in place of an MPI that can.
  void (*expose)(const void* address) = nullptr;
  // Makes a context current that is not the device's primary one.
  void (*create_context)(Device device) = nullptr;
};

inline StandIn& stand_in() {
  return *driver().library.find<StandIn* (*)()>("sharp_stand_in")();
}

}  // namespace sharp::cuda
