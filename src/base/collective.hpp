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

// The first nine are numbered as in libfabric. The others are in the order of <sharp/ext.h>.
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
  allgatherv,
  gatherv,
  scatterv,
  alltoallv,
  reduce_scatterv,
  scan,
  exscan,
};

inline constexpr std::array<std::string_view, 16> kCollectiveNames = {
    "barrier",   "broadcast",       "alltoall", "allreduce",  "allgather", "reduce_scatter",
    "reduce",    "scatter",         "gather",   "allgatherv", "gatherv",   "scatterv",
    "alltoallv", "reduce_scatterv", "scan",     "exscan"};
inline constexpr std::size_t kCollectives = kCollectiveNames.size();
inline constexpr std::size_t kFabricCollectives = 9;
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

// Where <sharp/ext.h> starts to number the collectives and the operations that libfabric lacks.
inline constexpr std::size_t kFirstExtension = 64;

// Its public number: an fi_collective_op or a sharp_collective_op.
constexpr std::uint8_t code(Collective collective) {
  const std::size_t at = index(collective);
  return static_cast<std::uint8_t>(
      at < kFabricCollectives ? at : at - kFabricCollectives + kFirstExtension);
}

constexpr std::optional<Collective> collective_numbered(int public_number) {
  const auto number = static_cast<std::size_t>(public_number);
  if (number < kFabricCollectives) return static_cast<Collective>(number);
  if (number - kFirstExtension >= kCollectives - kFabricCollectives) return std::nullopt;
  return static_cast<Collective>(number - kFirstExtension + kFabricCollectives);
}

// The collective that does the same with one count for all ranks.
constexpr Collective with_equal_parts(Collective collective) {
  using enum Collective;
  switch (collective) {
    case allgatherv: return allgather;
    case gatherv: return gather;
    case scatterv: return scatter;
    case alltoallv: return alltoall;
    case reduce_scatterv: return reduce_scatter;
    default: return collective;
  }
}

// Whether each rank's part has a count of its own.
constexpr bool has_parts(Collective collective) {
  return collective >= Collective::allgatherv && collective <= Collective::reduce_scatterv;
}

// Whether only the sender and the receiver of a part know its count.
constexpr bool is_pairwise(Collective collective) {
  using enum Collective;
  return collective == gatherv || collective == scatterv || collective == alltoallv;
}

constexpr bool is_scan(Collective collective) {
  return collective == Collective::scan || collective == Collective::exscan;
}

constexpr bool reduces(Collective collective) {
  using enum Collective;
  return collective == allreduce || collective == reduce_scatter || collective == reduce ||
         collective == reduce_scatterv || is_scan(collective);
}

constexpr bool has_root(Collective collective) {
  using enum Collective;
  return collective == broadcast || collective == reduce || collective == scatter ||
         collective == gather || collective == scatterv || collective == gatherv;
}

// How many parts, or times `count` elements, a rank's buffers hold. 0 for one that it does not use.
struct Sections {
  Rank input;
  Rank output;
};

constexpr Sections sections_of(Collective collective, Rank size, bool is_root) {
  switch (with_equal_parts(collective)) {
    case Collective::broadcast: return {is_root ? 1U : 0U, 1};
    case Collective::reduce: return {1, is_root ? 1U : 0U};
    case Collective::gather: return {1, is_root ? size : 0};
    case Collective::scatter: return {is_root ? size : 0, 1};
    case Collective::allgather: return {1, size};
    case Collective::reduce_scatter: return {size, 1};
    case Collective::alltoall: return {size, size};
    case Collective::exscan: return {1, is_root ? 0U : 1U};  // Its root is rank 0.
    default: return {1, 1};
  }
}

// The name of a collective as a person has typed it, in lower case and without fi_ or MPI_.
inline std::string bare_name(std::string_view typed) {
  std::string name(typed);
  for (char& c : name) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    if (c == '-') c = '_';
  }
  if (name.starts_with("mpi_") || name.starts_with("fi_")) name.erase(0, name.find('_') + 1);
  return name;
}

// It takes libfabric's names and MPI's.
inline std::optional<Collective> find_collective(std::string_view typed) {
  const std::string name = bare_name(typed);
  if (name == "bcast") return Collective::broadcast;
  if (name == "alltoallw") return Collective::alltoallv;
  if (name == "reduce_scatter_block") return Collective::reduce_scatter;
  const auto* const found = std::ranges::find(kCollectiveNames, name);
  if (found == kCollectiveNames.end()) return std::nullopt;
  return static_cast<Collective>(found - kCollectiveNames.begin());
}

}  // namespace sharp
