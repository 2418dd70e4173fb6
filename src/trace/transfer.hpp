#pragma once

#include <sharp/trace.h>

#include <cstdint>

namespace sharp {

// The enumerations here are numbered as in records.
constexpr std::uint8_t code(auto enumerator) {
  return static_cast<std::uint8_t>(enumerator);
}

// UCX's three ways of moving data.
enum class Tier : std::uint8_t {
  short_inline,  // Beside the header.
  bcopy,         // Through a slot that the lane owns.
  zcopy,         // From the sender's buffer to the receiver's.
};

enum class Kind : std::uint8_t { active_message, put, get, tagged, atomic };
enum class Direction : std::uint8_t { send, receive };

static_assert(code(Tier::zcopy) == SHARP_TIER_ZCOPY && code(Kind::atomic) == SHARP_KIND_ATOMIC &&
              code(Direction::receive) == SHARP_DIRECTION_RECEIVE);

// How one message travels.
struct TransferPath {
  Tier tier;
  Kind kind;
  std::uint32_t message;  // The same at both ends.
  std::uint64_t remote_address = 0;
  std::uint64_t key = 0;
};

}  // namespace sharp
