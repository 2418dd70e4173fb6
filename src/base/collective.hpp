#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace sharp {

// A member's position in its group.
using Rank = std::uint32_t;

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
inline constexpr auto kAllCollectives = [] {
  std::array<Collective, kCollectives> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Collective>(i);
  return all;
}();
// All but the barrier, whose algorithms are those of allreduce.
inline constexpr auto kCollectivesWithData = std::span(kAllCollectives).subspan<1>();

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

// How many times `count` elements a rank's buffers hold. 0 for one that it does not use.
struct Sections {
  Rank input;
  Rank output;
};

constexpr Sections sections_of(Collective collective, Rank size, bool is_root) {
  switch (collective) {
    case Collective::broadcast: return {is_root ? 1U : 0U, 1};
    case Collective::reduce: return {1, is_root ? 1U : 0U};
    case Collective::gather: return {1, is_root ? size : 0};
    case Collective::scatter: return {is_root ? size : 0, 1};
    case Collective::allgather: return {1, size};
    case Collective::reduce_scatter: return {size, 1};
    case Collective::alltoall: return {size, size};
    default: return {1, 1};
  }
}

// The collective that a person has named. It takes libfabric's names and MPI's, in any case, and
// with or without fi_ or MPI_ in front.
inline std::optional<Collective> find_collective(std::string_view typed) {
  std::string name(typed);
  for (char& c : name) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    if (c == '-') c = '_';
  }
  if (name.starts_with("mpi_") || name.starts_with("fi_")) name.erase(0, name.find('_') + 1);
  if (name == "bcast") return Collective::broadcast;
  if (name == "reduce_scatter_block") return Collective::reduce_scatter;
  const auto* const found = std::ranges::find(kCollectiveNames, name);
  if (found == kCollectiveNames.end()) return std::nullopt;
  return static_cast<Collective>(found - kCollectiveNames.begin());
}

}  // namespace sharp
