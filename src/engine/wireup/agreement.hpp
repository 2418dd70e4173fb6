#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "engine/group.hpp"
#include "engine/settings.hpp"
#include "engine/wireup/wireup_table.hpp"

// What members tell each other at join, and the conclusions that all of them draw from it.
namespace sharp {

// The settings that shape plans. The first four must be the same on all members.
struct SharedSettings {
  std::uint32_t lanes;       // As the digits of a number.
  std::uint32_t algorithms;  // A digest of the rules.
  std::uint32_t verbs_threshold;
  std::uint8_t reproducible;
  std::uint8_t streams;           // Whether it writes long results past the caches.
  std::uint16_t max_connections;  // The size of its pool, or zero.
};

// Adds this member's fields.
void describe_self(WireupTable& table, const Settings& settings, const Lanes& lanes,
                   const LivenessAddress& liveness);
void describe_aggregators(WireupTable& table, const Aggregators& aggregators, Rank rank);
// Zero for a lane that the member has not opened.
std::uint64_t lane_address(const WireupTable& table, Rank rank, LaneKind kind);

// Throws Error if the members cannot work together.
void check_agreement(const WireupTable& table);
Shape shape_of(const WireupTable& table, std::span<const Locality> localities = {});
// `has_single_copy` is the outcome of the members' probes. The highest threshold counts.
Copying agreed_copying(const WireupTable& table, bool has_single_copy);
// Shorter messages take the set-up lane in place of one that pools connections.
std::size_t agreed_threshold(const WireupTable& table, const Settings& settings);
LinkSpeed slowest_links(const WireupTable& table, LaneKind kind);
// What a lane's transfers cost the group: its own costs, but with the smallest pool of any member,
// and with those of the set-up lane for messages below `short_below`.
TransferCosts agreed_costs(const Lanes& lanes, LaneKind kind, const WireupTable& table,
                           std::size_t short_below);
// Whether any two write traces by different clocks.
bool have_clocks_to_align(const WireupTable& table);

// For each lane that has been tried and has failed on some member, why.
using LaneFailures = std::array<std::string, kMaxLaneKinds>;

// The first `listed` lanes that work on all the members that need them. Throws Error if there are
// none.
LaneChoice choose_lanes(std::span<const LaneKind> listed, const Lanes& own,
                        const WireupTable& table, const Shape& shape, const LaneFailures& failures);

// How a step of the join went. Merging the same vote twice changes nothing, as a dissemination pass
// requires.
struct Vote {
  static constexpr Rank kNobody = UINT32_MAX;
  // The flags, which any one member sets for all.
  static constexpr std::uint8_t kHasNewLinks = 1;
  static constexpr std::uint8_t kLacksSingleCopy = 2;

  Rank reporter = kNobody;                // Whose `reason` this is.
  Status veto = Status::ok;               // Ends the join.
  LaneKind failed_lane = LaneKind::self;  // With a complaint that is no veto: try without it.
  std::uint8_t flags = 0;
  std::uint8_t needs_trial = 0;  // Some member does not know whether the lane reaches another.
  Reason reason;

  // Keeps one complaint: a veto if there is any, and of equals the lowest rank's.
  void merge(const Vote& other);
};

}  // namespace sharp
