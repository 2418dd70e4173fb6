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
#include "engine/wireup/locality_survey.hpp"
#include "engine/wireup/peer_records.hpp"
#include "engine/wireup/ring_trial.hpp"

namespace sharp {

// Its identity is equal on the ranks that list the same members in the same order, under one key.
MemberList make_member_list(std::span<const MemberAddress> members, Rank rank, Bytes key);

// What the joins of one endpoint share.
struct JoinContext {
  const Settings* settings;
  Lanes* lanes;
  FaultContext* faults;
  const Aggregators* aggregators;
  std::uint64_t host;  // Equal for endpoints on one host.
  std::uint64_t clock = faults->platform->clock_identity();
  PeerRecords records{lanes->tracer()};
  PlanCacheSet plans{};
  std::unique_ptr<Machine> machine{};  // Null until a LocalitySurvey has needed it.
};

// Makes a group, in O(log p) steps:
//
//   heads ─> [tails] ─> [surveys] ─> choose lanes ─> connect ─> vote ─> [link ─> vote]
//                                         ^             ^        │                │
//                                         │             └─ trial ┤                │
//                                         └─ a lane has failed on some member ────┘
//
// The surveys are of localities and of clocks. Every choice follows from the wire-up info and the
// votes, which all members see. So no member falls back alone.
class Join : NonMovable {
 public:
  Join(JoinContext& context, JoinInbox& inbox, const MemberList& list,
       std::span<const MemberAddress> members, GroupId group);

  const MemberList& list() const { return list_; }
  bool has_member(const Link& setup) const;

  // Whether the join has ended. Then either it has a failure(), or it can open() its group.
  bool advance();

  // When a send fails, the join has a failure() without having ended. It is suspended until
  // resumed, or for a while, and then goes on and votes to fail.
  bool is_suspended() const { return suspended_; }
  void resume() { suspended_ = false; }

  const std::optional<Error>& failure() const { return failure_; }
  void open(Group& group);

  // Makes the join fail on all members, if it still can. It still takes part, and votes to fail.
  // That tells the others, and keeps join sequence numbers equal on all members.
  void veto(const Error& reason) { own_veto_ = reason; }

  // Whether `activity` has stayed the same for long enough to diagnose().
  bool is_stalled(Time now, std::uint64_t activity);
  // Returns an error once it has stood still for FI_SHARP_TIMEOUT.
  std::optional<Error> check_clock(Time now);
  // Finds out what has become of the awaited members, and says if the join can never end.
  std::optional<JoinAbort> diagnose();
  // Gives up at once, and tells the other members.
  void abort(const JoinAbort& news);
  // Ends its record, if it has not ended.
  void record_failure(const Error& failure) { record_.fail(failure); }
  std::uint32_t steps_done() const { return exchange_.steps_done(); }

 private:
  enum class Stage : std::uint8_t { heads, tails, localities, clocks, connect, vote, trial, ended };

  bool run_stages();
  bool run_stage();
  bool gather_heads();
  bool gather_tails();
  void find_host_neighbours();
  bool survey_clocks();
  void choose();
  bool connect();
  void conclude_trial();
  void make_links();
  void begin_vote();
  bool vote();
  void act_on_vote();
  void conclude();
  Rank first_awaited() const { return stage_ == Stage::connect ? connected_ : exchange_.awaited(); }
  std::vector<Rank> awaited() const;
  PeerMonitor& monitor_for(Rank rank);
  ControlQueue::Address address_of(Rank rank) const;
  // Needs all the heads.
  std::uint64_t group_identity() const;

  void report_lane_failure(LaneKind lane, const Error& error);
  Lane& lane_to(Rank rank) const;
  Directory::Entry& member(Rank rank) const { return (*faults().directory)[members_[rank]]; }
  Contact contact(Rank rank) const;

  FaultContext& faults() const { return *context_->faults; }
  Lanes& lanes() const { return *context_->lanes; }

  JoinContext* context_;
  MemberList list_;
  std::vector<PeerId> members_;
  Rank rank_;
  Exchange exchange_;

  Stage stage_ = Stage::heads;
  WireupTable table_;
  Rank known_ = 1;  // How many heads have been entered in the directory.
  MutableBytes tails_;
  Shape shape_{{}};
  std::array<Rank, 2> host_neighbours_{};
  LocalitySurvey localities_;
  ClockSurvey clocks_;
  LaneFailures lane_failures_;
  Rank connected_ = 0;  // The members for which Lane::connect is done.
  std::optional<RingTrial> trial_;
  Vote vote_;
  Vote incoming_;
  std::optional<Error> own_veto_;
  bool suspended_ = false;
  bool has_single_copy_ = false;

  Membership membership_;
  std::optional<Error> failure_;
  StallWatch watch_;
  std::vector<PeerMonitor> monitors_;
  Time next_diagnosis_;
  Span record_;
};

}  // namespace sharp
