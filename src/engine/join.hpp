#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/agreement.hpp"
#include "engine/clock_survey.hpp"
#include "engine/exchange.hpp"
#include "engine/group.hpp"
#include "engine/stall_watch.hpp"

namespace sharp {

// A member, as the caller of a join knows it.
struct MemberAddress {
  std::uint64_t name;  // Digest of its fabric name: the same on every rank, unlike the address.
  std::uint64_t fabric_address;
};

// Equal on the ranks that list the same members in the same order, under the same key.
std::uint64_t join_identity(std::span<const MemberAddress> members, Bytes key);

// Makes a group, in O(log p) steps:
//
//   cards ──> [clocks] ──> choose lanes ──> offer links ──> vote ──> [take up new links ──> vote]
//                               ^                            │                               │
//                               └──── a lane has failed on some member ──────────────────────┘
//
// Every choice follows from the cards and votes, which all members see, so none falls back alone.
class Join : Pinned {
 public:
  Join(Services& services, JoinMail& mail, std::uint64_t identity,
       std::span<const MemberAddress> members, Rank rank, GroupId group);

  GroupId group() const { return group_; }
  Rank rank() const { return rank_; }

  // Whether the join has ended. Then either it has a failure(), or it can open() its group.
  bool advance();

  // When a send fails, the join has a failure() without having ended. It rests until resumed, and
  // then runs on with a veto.
  bool is_suspended() const { return suspended_; }
  void resume() { suspended_ = false; }

  const std::optional<Error>& failure() const { return failure_; }
  void open(Group& group);

  // Makes the join fail on all members, if it still can. It runs on, to tell them, and so that the
  // next join of the same members is matched with their next.
  void veto(const Error& reason) { own_veto_ = reason; }

  // Returns an error if `activity` has stayed the same for too long.
  std::optional<Error> check_clock(Time now, std::uint64_t activity);
  // Ends its record, if it has not ended.
  void record_failure(const Error& failure) { record_.fail(failure); }
  std::uint32_t steps_done() const { return exchange_.steps_done(); }

 private:
  enum class Stage : std::uint8_t { cards, clocks, offer, vote, ended };

  bool run_stages();
  bool gather_cards();
  bool survey_clocks();
  void choose();
  bool offer();
  void take_up_links();
  void begin_vote();
  bool vote();
  void act_on_vote();
  void conclude();

  void complain_of(LaneKind lane, const Error& error);
  Lane& lane_to(Rank rank) const;
  Contact contact(Rank rank) const;

  Services* services_;
  std::uint64_t identity_;
  std::vector<MemberAddress> members_;
  Rank rank_;
  GroupId group_;
  Exchange exchange_;

  Stage stage_ = Stage::cards;
  std::vector<Card> cards_;
  Shape shape_{{}};
  ClockSurvey clocks_;
  LaneFailures lane_failures_;
  Rank offers_made_ = 0;
  Vote vote_;
  Vote incoming_;
  std::optional<Error> own_veto_;
  bool suspended_ = false;

  Membership membership_;
  std::optional<Error> failure_;
  StallWatch watch_;
  Span record_;
};

}  // namespace sharp
