#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "mpi/type_map.hpp"

// Buffers in a CUDA device's memory, which the provider cannot reach.
namespace sharp::mpi {

// A call is short if no rank has a longer buffer. Beyond it, a copy to the host and back costs more
// than the fixed price of the two, and MPI may have a direct path between the devices.
inline constexpr std::size_t kLongestShortBuffer = 64 * KiB;

// Managed memory counts, since the host may not touch it while a kernel runs on some devices, and
// on the others would draw its pages away. Pinned host memory does not.
bool is_cuda_memory(const void* address);
// Some byte of these runs that is in such memory, or null.
const void* find_cuda_memory(const void* address, std::span<const Run> runs);

// Page-locked host memory, from a pool. It is ordinary memory if it is long, if the pool is at its
// limit, or if the driver refuses to lock it, which makes copies slower and nothing else.
class PinnedBuffer {
 public:
  explicit PinnedBuffer(std::size_t size);

  std::byte* data() const;
  // The thread must have a current context.
  void pin() const;

  struct Block;

 private:
  struct Release {
    void operator()(Block* block) const noexcept;
  };

  std::unique_ptr<Block, Release> block_;
};

// The packed copy of a device buffer, on which the provider works.
class DeviceCopy {
 public:
  // `runs` is not empty.
  DeviceCopy(std::vector<Run> runs, std::size_t size) : runs_(std::move(runs)), packed_(size) {}

  std::byte* data() const { return packed_.data(); }

  // Any thread may call these, and they return once the bytes have arrived. They touch nothing
  // between the runs. Both throw Failure.
  void pack(const void* address) const { transfer(address, true); }
  void unpack(void* address) const { transfer(address, false); }
  // For the output of a request, at each start. It waits for the program's earlier work, so that
  // unpack() need wait for none: that runs in MPI's progress, and later work may wait for the host.
  void begin_request(const void* address);

 private:
  void transfer(const void* address, bool packs) const;

  std::vector<Run> runs_;
  PinnedBuffer packed_;
  bool is_for_request_ = false;
};

}  // namespace sharp::mpi
