#pragma once

#include <bit>
#include <cstdint>

#include "lane/message.hpp"
#include "plan/shape.hpp"
#include "trace/transfer.hpp"

namespace sharp {

// An endpoint's own number for a group. Members learn each other's at join.
using GroupId = std::uint32_t;
inline constexpr GroupId kNoGroup = 0;

// Chunks of one collective that are in flight at once. Each has a stream of messages to itself.
using StreamIndex = std::uint32_t;
inline constexpr StreamIndex kStreams = 4;

// Data messages that a rank may send on one stream ahead of their receiver.
inline constexpr std::uint8_t kWindow = 8;

inline constexpr Rank kMaxMembers = Rank{1} << 20;

enum class MessageKind : std::uint8_t {
  data,     // A step's payload.
  ready,    // The Ticket for a step's payload that is too long for that.
  credit,   // Nothing but the envelope's credits.
  control,  // A FailureNotice; or for kNoGroup, part of a join or a lane's own set-up.
};

// The collective that a message belongs to:
//
//   | digest of group, collective, type, op and count: 48 | sequence number: 16 |
//
// Two that are equal in the low part only come from ranks that disagree.
struct Signature {
  static constexpr std::uint64_t kSequenceMask = 0xffff;

  static std::uint64_t make(std::uint64_t digest, std::uint64_t sequence) {
    return (digest & ~kSequenceMask) | (sequence & kSequenceMask);
  }
  static bool conflict(std::uint64_t a, std::uint64_t b) {
    return a != b && ((a ^ b) & kSequenceMask) == 0;
  }
};

// What the engine puts in a lane's Header.
struct Envelope {
  static constexpr std::uint32_t kNumbers = 16;

  std::uint64_t signature;  // For a join, its identity; for a notice, the group's.
  GroupId group;            // The receiver's.
  // | credits: 4 | number: 4 | kind: 2 | stream: 2 | source rank: 20 |
  std::uint32_t bits;

  // `number` counts data messages on their stream, which lets lanes reorder them.
  static std::uint32_t route(Rank source, StreamIndex stream, MessageKind kind,
                             std::uint32_t number = 0) {
    return source | stream << 20 | static_cast<std::uint32_t>(kind) << 22 |
           (number % kNumbers) << 24;
  }
  // `credits` tells the receiver how many more of its data messages on this stream were consumed.
  static std::uint32_t with_credits(std::uint32_t route, std::uint32_t credits) {
    return route | credits << 28;
  }

  std::uint32_t route() const { return bits & 0x0fffffff; }
  Rank source() const { return bits % kMaxMembers; }
  StreamIndex stream() const { return bits >> 20 & 3; }
  MessageKind kind() const { return static_cast<MessageKind>(bits >> 22 & 3); }
  std::uint8_t credits() const { return static_cast<std::uint8_t>(bits >> 28); }

  // A lane's own messages have the lane in place of the rank, and a stream that joins do not use.
  static Envelope for_lane(LaneKind lane) {
    return {0, kNoGroup, route(static_cast<Rank>(lane), 1, MessageKind::control)};
  }
  bool is_for_lane() const { return group == kNoGroup && stream() == 1 && source() < kLaneKinds; }

  static Envelope of(const Message& message) { return std::bit_cast<Envelope>(message.header); }
  Header header() const { return std::bit_cast<Header>(*this); }
};

static_assert(kStreams <= 4 && kWindow < Envelope::kNumbers);

}  // namespace sharp
