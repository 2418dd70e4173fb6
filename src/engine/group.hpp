#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/backoff.hpp"
#include "engine/fault/stall_diagnosis.hpp"
#include "engine/fault/stall_watch.hpp"
#include "engine/proto/channel.hpp"
#include "engine/services.hpp"

namespace sharp {

// The lanes on which a group has agreed.
struct LaneChoice {
  LaneKind local = LaneKind::self;   // Between ranks of one host,
  LaneKind remote = LaneKind::self;  // and of two. The same where the group needs only one.
};

// What a join works out.
struct Membership {
  std::uint64_t identity = 0;  // The same on all members, and different for each join.
  LaneChoice lanes;
  std::shared_ptr<const PlanCache> plans;
  std::vector<Channel::Route> routes;  // By rank.
  std::size_t short_below = 0;         // As in Channel::open.
  std::uint32_t rounds = 0;            // How many the join took.
};

// Runs a group's collectives one after the other, in the order of the calls. Once one has failed
// so do all later ones, on every member: their messages can no longer be matched up.
class Group : NonMovable {
 public:
  Group(Services& services, GroupId id, Rank size, Rank rank)
      : services_(&services), channel_(services.board, id, size, rank) {}
  ~Group() {
    if (executor_ != nullptr && !canceled_) executor_->cancel();
    services_->closed_groups.remember(id(), std::move(failure_));
  }

  GroupId id() const { return channel_.id(); }
  Rank rank() const { return channel_.rank(); }

  // `record` is the group's.
  void open(Membership membership, Span record);
  bool is_open() const { return plans_ != nullptr; }
  // These four need it open.
  const PlanCache& plans() const { return *plans_; }
  LaneChoice lanes() const { return lanes_; }
  std::uint32_t join_rounds() const { return join_rounds_; }
  bool has_member(const Link& link) const { return channel_.rank_at(&link).has_value(); }

  // Tries to run it here and now: see Sprint. Unless that returns true, it must be submitted next.
  bool sprint(const Request& request, Patience patience);
  void submit(const Request& request, void* context, bool reports_success);
  bool has_work() const { return head_ != nullptr; }
  bool has_failed() const { return failure_ != nullptr; }

  // Returns whether anything moved.
  bool advance();
  // What needs doing only now and then, while there is work.
  void tick(Time now);

  void deliver(Message& message);
  void detach_borrowed();

  // Fails what is unfinished, here and on the other members.
  void abandon(const Error& reason) { fail_from(sequence_, reason); }
  // The same for one that will never open. It answers the members for which the join has ended
  // well.
  void fail_join(const Error& reason) {
    channel_.close();
    abandon(reason);
  }
  // The same from the collective that has this context on. Returns whether there is one.
  bool cancel(const void* context);

 private:
  // The head has met an error, and rests while the other members may know more of the cause.
  struct DeferredError {
    Error error;
    Time deadline;
  };

  bool is_doomed() const { return failure_ && failure_->covers(sequence_); }
  bool run_head();
  bool fail_head();
  void finish_head(const Error* failure);
  void defer_mismatch(const Channel::Mismatch& mismatch);
  StallDiagnosis& diagnosis();

  void deliver_control(const Message& message);
  void answer(const ControlQueue::Address& asker, std::uint64_t sequence);
  void fail_here(const Error& cause);
  void warn_and_fail(const Error& error);
  void fail_from(std::uint64_t sequence, const Error& error);
  void tell_neighbours();

  void begin_record(Operation& operation);
  std::string describe_head() const;
  std::string describe_past() const;

  Services* services_;
  Operation* head_ = nullptr;
  Operation* tail_ = nullptr;
  Executor* executor_ = nullptr;  // Leased while the head runs.
  std::uint64_t sequence_ = 0;    // The head's.
  std::uint64_t submitted_ = 0;
  std::unique_ptr<GroupFailure> failure_;
  std::optional<DeferredError> deferred_;
  std::shared_ptr<const PlanCache> plans_;
  Channel channel_;

  LaneChoice lanes_;
  bool canceled_ = false;  // The executor has been.
  bool is_on_shm_ = false;
  std::uint32_t sends_made_ = 0;  // For the head, by a sprint.
  std::uint32_t join_rounds_ = 0;
  StallWatch watch_;
  std::unique_ptr<StallDiagnosis> diagnosis_;  // Into the head.
  Span record_;
};

}  // namespace sharp
