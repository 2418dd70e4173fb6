#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/status.hpp"

namespace sharp {

enum class LaneKind : std::uint8_t { self, shm, verbs, ucx, peer };

inline constexpr std::size_t kLaneKinds = 5;
inline constexpr std::array<const char*, kLaneKinds> kLaneNames = {"self", "shm", "verbs", "ucx",
                                                                   "peer"};

constexpr std::size_t index(LaneKind kind) {
  return static_cast<std::size_t>(kind);
}

constexpr const char* name(LaneKind kind) {
  return kLaneNames[index(kind)];
}

constexpr bool is_network(LaneKind kind) {
  return kind != LaneKind::self && kind != LaneKind::shm;
}

constexpr std::optional<LaneKind> find_lane(std::string_view name) {
  for (std::size_t i = 0; i < kLaneKinds; ++i) {
    if (name == kLaneNames[i]) return static_cast<LaneKind>(i);
  }
  return std::nullopt;
}

// UCX's three ways of moving data.
enum class Tier : std::uint8_t {
  short_inline,  // Beside the header.
  bcopy,         // Through a slot that the lane owns.
  zcopy,         // From the sender's buffer to the receiver's.
};

enum class Direction : std::uint8_t { send, receive };

// One message of a collective: a send as the lane accepts it, or a receive as it ends.
struct Transfer {
  std::uint64_t group;     // The same on all members.
  std::uint64_t sequence;  // The collective's number within its group, from 0.
  const char* algorithm;
  std::size_t bytes;
  std::uint32_t rank;
  std::uint32_t peer;
  LaneKind lane;
  Tier tier;
  Direction direction;
  Status status;
};

}  // namespace sharp
