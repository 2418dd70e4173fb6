#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/fault/peer_monitor.hpp"
#include "engine/fault/stall_watch.hpp"
#include "engine/group.hpp"
#include "engine/wireup/agreement.hpp"
#include "engine/wireup/clock_survey.hpp"
#include "engine/wireup/exchange.hpp"

namespace sharp {

// Its identity is equal on the ranks that list the same members in the same order, under one key.
MemberList make_member_list(std::span<const MemberAddress> members, Rank rank, Bytes key);

// Makes a group, in O(log p) steps:
//
//   cards ──> [clocks] ──> choose lanes ──> offer links ──> vote ──> [take up new links ──> vote]
//                               ^                            │                               │
//                               └──── a lane has failed on some member ──────────────────────┘
//
// Every choice follows from the cards and votes, which all members see, so none falls back alone.
class Join : NonMovable {
 public:
  Join(Services& services, JoinInbox& inbox, const MemberList& list,
       std::span<const MemberAddress> members, GroupId group);

  const MemberList& list() const { return list_; }
  bool has_member(const Link& setup) const;

  // Whether the join has ended. Then either it has a failure(), or it can open() its group.
  bool advance();

  // When a send fails, the join has a failure() without having ended. It rests until resumed, or
  // for a while, and then runs on with a veto.
  bool is_suspended() const { return suspended_; }
  void resume() { suspended_ = false; }

  const std::optional<Error>& failure() const { return failure_; }
  void open(Group& group);

  // Makes the join fail on all members, if it still can. It runs on, to tell them, and so that the
  // next join of the same members is matched with their next.
  void veto(const Error& reason) { own_veto_ = reason; }

  // Whether `activity` has stayed the same for long enough to inquire().
  bool is_stalled(Time now, std::uint64_t activity);
  // Returns an error once it has stood still for FI_SHARP_TIMEOUT.
  std::optional<Error> check_clock(Time now);
  // Finds out what has become of the awaited members, and says if the join can never end.
  std::optional<JoinAbort> inquire();
  // Gives up at once, and passes the news on.
  void abort(const JoinAbort& news);
  // Ends its record, if it has not ended.
  void record_failure(const Error& failure) { record_.fail(failure); }
  std::uint32_t steps_done() const { return exchange_.steps_done(); }

 private:
  enum class Stage : std::uint8_t { cards, clocks, offer, vote, ended };

  bool run_stages();
  bool gather_cards();
  void find_host_neighbours();
  bool survey_clocks();
  void choose();
  bool offer();
  void take_up_links();
  void begin_vote();
  bool vote();
  void act_on_vote();
  void conclude();
  Rank first_awaited() const { return stage_ == Stage::offer ? offers_made_ : exchange_.awaited(); }
  std::vector<Rank> awaited() const;
  PeerMonitor& monitor_for(Rank rank);
  ControlQueue::Address address_of(Rank rank) const;
  // Needs all the cards.
  std::uint64_t group_identity() const;

  void complain_of(LaneKind lane, const Error& error);
  Lane& lane_to(Rank rank) const;
  Directory::Entry& member(Rank rank) const { return services_->board.directory[members_[rank]]; }
  Contact contact(Rank rank) const;

  Services* services_;
  MemberList list_;
  std::vector<PeerId> members_;
  Rank rank_;
  Exchange exchange_;

  Stage stage_ = Stage::cards;
  std::vector<WireupInfo> cards_;
  Shape shape_{{}};
  std::array<Rank, 2> host_neighbours_{};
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
  std::vector<PeerMonitor> monitors_;
  Time next_inquiry_;
  Span record_;
};

}  // namespace sharp
