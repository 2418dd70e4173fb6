#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "engine/group.hpp"
#include "engine/proto/reason.hpp"
#include "engine/services.hpp"

// What members tell each other at join, and the conclusions that all of them draw from it.
namespace sharp {

// Who a member is and what it can do. Its size and its first four fields are the same in every
// release, as is a Vote, so that members of two releases get far enough to refuse each other.
struct WireupInfo {
  static constexpr std::uint32_t kWireVersion = 4;

  std::uint32_t wire_version = kWireVersion;
  GroupId group = kNoGroup;
  std::uint64_t host = 0;
  std::uint64_t clock = 0;  // Its identity, if the member writes a trace file.
  // The settings that shape plans: a digest of the rules, and the lanes as the digits of a number.
  std::uint32_t algo_setting = 0;
  std::uint16_t lanes_setting = 0;
  std::uint8_t reproducible = 0;
  std::uint8_t streams = 0;  // Long results. Members may differ in this.
  std::uint32_t verbs_threshold = 0;
  LivenessAddress liveness{};
  std::array<std::uint64_t, kLaneKinds> lane_addresses{};  // Zero for a lane that is off.
};
static_assert(sizeof(WireupInfo) == 96);

WireupInfo make_card(const Services& services, GroupId group);

// Throws Error if the members cannot work together.
void check_cards(std::span<const WireupInfo> cards);

// Whether any two write traces by different clocks.
bool have_clocks_to_align(std::span<const WireupInfo> cards);

// For each lane that has been tried and has failed on some member, why.
using LaneFailures = std::array<std::string, kLaneKinds>;

// The first listed lanes that work on all the members that need them. Throws Error if there are
// none.
LaneChoice choose_lanes(const Services& services, std::span<const WireupInfo> cards,
                        const Shape& shape, const LaneFailures& failures);

// How a step of the join went. Merging the same vote twice changes nothing, as a lap requires.
struct Vote {
  static constexpr Rank kNobody = UINT32_MAX;

  Rank complainant = kNobody;             // Whose `reason` this is.
  Status veto = Status::ok;               // Ends the join.
  LaneKind failed_lane = LaneKind::self;  // With a complaint that is no veto: try without it.
  std::uint8_t has_new_links = 0;
  std::uint8_t unused = 0;
  Reason reason;

  // Keeps one complaint: a veto if there is any, and of equals the lowest rank's.
  void merge(const Vote& other);
};

}  // namespace sharp
