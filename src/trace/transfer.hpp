#pragma once

#include <sharp/trace.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace sharp {

// The enumerations here are numbered as in records.
constexpr std::uint8_t code(auto enumerator) {
  return static_cast<std::uint8_t>(enumerator);
}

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

enum class Kind : std::uint8_t { active_message, put, get, tagged, atomic };
enum class Direction : std::uint8_t { send, receive };

static_assert(code(LaneKind::peer) == SHARP_LANE_PEER && code(Tier::zcopy) == SHARP_TIER_ZCOPY &&
              code(Kind::atomic) == SHARP_KIND_ATOMIC &&
              code(Direction::receive) == SHARP_DIRECTION_RECEIVE);

// How one message travels.
struct Passage {
  Tier tier;
  Kind kind;
  std::uint32_t message;  // The same at both ends.
  std::uint64_t remote_address = 0;
  std::uint64_t key = 0;
};

}  // namespace sharp
