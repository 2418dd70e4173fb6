#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/non_movable.hpp"

namespace sharp::mpi_bench {

// A lower bound for this machine: an allreduce of two ranks whose buffers are already shared. A
// short one swaps a cache line. In a long one, each rank adds half of the inputs into both results.
class Floor : NonMovable {
 public:
  // Collective. Throws unless MPI_COMM_WORLD is two ranks of one host.
  explicit Floor(std::size_t count);
  ~Floor() { MPI_Win_free(&window_); }

  std::span<float> input() const { return {own_.input, count_}; }
  std::span<const float> result() const { return {own_.result, count_}; }
  void allreduce();

 private:
  static constexpr std::size_t kInLine = 14;

  struct alignas(128) Line {
    std::atomic<std::uint64_t> number;
    std::array<float, kInLine> values;
  };

  struct Part {
    Line* lines;  // Two, used in turn.
    float* input;
    float* result;
  };

  Part part_of(int rank) const;
  const Line& swap(std::size_t values);

  std::size_t count_;
  int rank_ = 0;
  MPI_Win window_{};
  Part own_{};
  Part other_{};
  std::uint64_t swaps_ = 0;
};

}  // namespace sharp::mpi_bench
