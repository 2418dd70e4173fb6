#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "plan/shape.hpp"

namespace sharp {

// Numbered as in libfabric.
enum class Collective : std::uint8_t {
  barrier,
  broadcast,
  alltoall,
  allreduce,
  allgather,
  reduce_scatter,
  reduce,
  scatter,
  gather,
};

inline constexpr std::array<std::string_view, 9> kCollectiveNames = {
    "barrier",        "broadcast", "alltoall", "allreduce", "allgather",
    "reduce_scatter", "reduce",    "scatter",  "gather"};
inline constexpr std::size_t kCollectives = kCollectiveNames.size();

constexpr std::size_t index(Collective collective) {
  return static_cast<std::size_t>(collective);
}

constexpr std::string_view name(Collective collective) {
  return kCollectiveNames[index(collective)];
}

constexpr bool reduces(Collective collective) {
  using enum Collective;
  return collective == allreduce || collective == reduce_scatter || collective == reduce;
}

constexpr bool has_root(Collective collective) {
  using enum Collective;
  return collective == broadcast || collective == reduce || collective == scatter ||
         collective == gather;
}

}  // namespace sharp
