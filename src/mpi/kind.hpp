#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace sharp::mpi {

// The collectives that the interposer takes.
enum class Kind : std::uint8_t {
  barrier,
  bcast,
  allreduce,
  reduce,
  reduce_scatter_block,
  allgather,
  gather,
  scatter,
  alltoall,
};

inline constexpr std::array kKindNames{
    "Barrier",   "Bcast",  "Allreduce", "Reduce",  "Reduce_scatter_block",
    "Allgather", "Gather", "Scatter",   "Alltoall"};
inline constexpr std::size_t kKinds = kKindNames.size();

constexpr std::size_t index(Kind kind) {
  return static_cast<std::size_t>(kind);
}

}  // namespace sharp::mpi
