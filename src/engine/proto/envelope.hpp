#pragma once

#include <bit>
#include <cstdint>

#include "lane/lane_types.hpp"
#include "plan/plan.hpp"

namespace sharp {

// An endpoint's own number for a group. Members learn each other's at join.
using GroupId = std::uint32_t;
inline constexpr GroupId kNoGroup = 0;

// The members of a subgroup exchange nothing, so they all take its id from its identity. Two
// subgroups of an endpoint may thus have one id. To tell them apart, each has a salt too, with
// which senders XOR their rank in all but control messages. The link shows who has sent a message,
// so only one value of that field is right. That makes 51 bits in all, whatever the number of
// members.
inline constexpr GroupId kSubgroupBit = GroupId{1} << 31;

constexpr bool is_subgroup(GroupId id) {
  return (id & kSubgroupBit) != 0;
}
constexpr GroupId subgroup_id(std::uint64_t identity) {
  return static_cast<GroupId>(identity >> 32) | kSubgroupBit;
}

// Each chunk in flight has its own numbered sequence of messages between two ranks: its flow.
using FlowIndex = std::uint32_t;
inline constexpr FlowIndex kFlows = kChunksInFlight;

// The credits of one flow, and so the most data messages that may be ahead of their receiver.
inline constexpr std::uint8_t kWindow = 64;

inline constexpr Rank kMaxMembers = Rank{1} << 20;

constexpr Rank salt_of(std::uint64_t identity) {
  return static_cast<Rank>(identity % kMaxMembers);
}

enum class MessageKind : std::uint8_t {
  data,           // A step's payload.
  clear_to_send,  // For a step's payload that goes by rendezvous.
  credit,         // Nothing but credits.
  control,        // On the set-up lane, with a Subject.
};

// What a control message is about. It takes the place of the flow and the number.
enum class Subject : std::uint8_t {
  // For kNoGroup.
  join_step,
  lane,  // A lane's own set-up, with the lane in place of the rank.
  join_abort,
  member_list,
  // For a group.
  failure,
  question,
  answer,
};

// What the engine puts in a lane's Header.
struct Envelope {
  static constexpr std::uint32_t kNumbers = 128;

  // A Signature. In a control message, the identity of the group or the join.
  std::uint64_t signature;
  GroupId group;  // The receiver's.
  // | credit: 1 | number: 7 | kind: 2 | flow: 2 | source rank: 20 |
  std::uint32_t bits;

  // What a message is matched by. `number` counts the messages of one kind on their flow, so lanes
  // may reorder them.
  static std::uint32_t tag(Rank source, FlowIndex flow, MessageKind kind,
                           std::uint32_t number = 0) {
    return source | flow << 20 | static_cast<std::uint32_t>(kind) << 22 | (number % kNumbers) << 24;
  }
  // The bit returns Flow::kRidingCredits to the receiver.
  static std::uint32_t with_credits(std::uint32_t tag, bool has_credits) {
    return tag | static_cast<std::uint32_t>(has_credits) << 31;
  }

  // The group and the tag in one word, so that matching both takes one comparison.
  static std::uint64_t address(GroupId group, std::uint32_t tag) {
    return group | std::uint64_t{tag} << 32;
  }
  bool has_address(std::uint64_t wanted) const { return (address(group, bits) ^ wanted) << 1 == 0; }

  std::uint32_t tag() const { return bits & 0x7fffffff; }
  Rank source() const { return bits % kMaxMembers; }
  FlowIndex flow() const { return bits >> 20 & 3; }
  MessageKind kind() const { return static_cast<MessageKind>(bits >> 22 & 3); }
  bool has_credits() const { return bits >> 31 != 0; }
  std::uint32_t number() const { return bits >> 24 & (kNumbers - 1); }
  Subject subject() const { return static_cast<Subject>(number() % 64 << 2 | flow()); }

  static Envelope control(std::uint64_t identity, GroupId group, Rank source, Subject subject) {
    const auto code = static_cast<std::uint32_t>(subject);
    return {identity, group, tag(source, code & 3, MessageKind::control, code >> 2)};
  }
  static Envelope for_lane(LaneKind lane) {
    return control(0, kNoGroup, static_cast<Rank>(lane), Subject::lane);
  }

  static Envelope of(const Message& message) { return std::bit_cast<Envelope>(message.header); }
  Header header() const { return std::bit_cast<Header>(*this); }
};

static_assert(kFlows <= 4 && 2 * kWindow <= Envelope::kNumbers);

}  // namespace sharp
