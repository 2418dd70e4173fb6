#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/exec/executor.hpp"
#include "engine/fault/closed_groups.hpp"
#include "engine/fault/history.hpp"
#include "engine/fault/stall_diagnosis.hpp"
#include "engine/fault/stall_watch.hpp"

namespace sharp {

// Hears how joins and collectives end. `failure` is null for success. It must not call back into
// the engine. If it has no room for the result it throws std::bad_alloc, and is told again.
class Listener : NonMovable {
 public:
  virtual ~Listener() = default;
  virtual void on_joined(void* context, const Error* failure) = 0;
  // Nothing touches the collective's buffers from now on.
  virtual void on_finished(void* context, const Error* failure) = 0;
};

// A collective that has been submitted and has not ended.
struct Operation {
  Request request;
  void* context = nullptr;
  bool reports_success = true;
  Operation* next = nullptr;
  Span record{};
  PreparedCollective call;
};

class Group;

// What the groups of one endpoint share. These pools keep an idle group small, and a busy one from
// allocating.
struct GroupContext {
  Listener* listener;
  FaultContext* faults;
  Aggregators* aggregators;
  std::size_t in_flight = 0;  // Operations.
  // The group of a collective that Group::run_inline has begun and not finished. It uses the next
  // operation and the next executor of the pools, and must be submitted before any other work.
  Group* running_inline = nullptr;
  Pool<Operation> operations{256};
  Pool<Executor> executors{1};
  Pool<ScratchBuffer> scratch{};
  History history{};
  ClosedGroups closed_groups{};
  // Made beforehand, since making it takes memory.
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing)
  Error out_of_memory{Status::no_memory, "out of memory"};
};

// The lanes on which a group has agreed. They are the same if it needs only one.
struct LaneChoice {
  LaneKind local = LaneKind::self;   // Between ranks of one host.
  LaneKind remote = LaneKind::self;  // Between hosts.
};

// What a join works out.
struct Membership {
  std::uint64_t identity = 0;  // The same on all members, and different for each join.
  LaneChoice lanes;
  std::shared_ptr<const PlanCache> plans;
  std::vector<Route> routes;    // By rank.
  std::size_t short_below = 0;  // As in Routes::open.
  aggregation::JobKey job_key{};
  std::uint32_t rounds = 0;  // How many the join took.
};

// Runs a group's collectives one after the other, in the order of the calls. The one that is
// running is the head. Once one has failed so do all later ones, on every member, since their
// messages can no longer be matched. group.cpp has the data path, and group_faults.cpp all that can
// go wrong.
class Group : NonMovable {
 public:
  Group(GroupContext& context, ChannelContext& channels, GroupId id, Rank size, Rank rank)
      : context_(&context), channel_(channels, id, size, rank) {}
  ~Group();

  GroupId id() const { return channel_.routes.id(); }
  Rank rank() const { return channel_.routes.rank(); }
  Rank size() const { return channel_.routes.size(); }

  // `record` is the group's.
  void open(Membership membership, Span record);
  // The same for a subgroup: see Subgroup.
  void open_within(const Group& parent, std::span<const std::size_t> ranks, std::uint64_t identity,
                   LaneChoice lanes, std::shared_ptr<const PlanCache> plans, Span record) noexcept;
  bool is_open() const { return plans_ != nullptr; }
  // These need it open.
  const PlanCache& plans() const { return *plans_; }
  const std::shared_ptr<const PlanCache>& shared_plans() const { return plans_; }
  std::uint64_t identity() const { return channel_.routes.identity(); }
  LaneChoice lanes() const { return lanes_; }
  bool needs_progress() const { return needs_progress_; }  // Some lane has that capability.
  bool needs_setup_lane() const { return channel_.routes.needs_setup_lane(); }
  std::uint32_t join_rounds() const { return join_rounds_; }
  bool has_member(const Link& link) const { return channel_.routes.rank_at(&link).has_value(); }
  void choose_plan(PreparedCollective& call, bool in_place) const {
    call.choose_plan(*plans_, channel_.routes.identity(), in_place);
    call.runs_straight &= channel_.routes.are_local();
    call.offload = call.chosen->plan.aggregation ? offload_for(call) : nullptr;
  }

  bool can_run_inline(const Request& request) const {
    return head_ == nullptr && !failure_ && request.call->is_short;
  }
  // Runs such a collective without queueing it. Returns true if it has finished; the listener then
  // does not hear of it. Otherwise see GroupContext::unqueued.
  bool run_inline(const Request& request, void* context, Waiter* waiter);
  // Queues a collective, with a copy of its PreparedCollective.
  void submit(const Request& request, void* context, bool reports_success);
  bool has_work() const { return head_ != nullptr; }
  bool has_failed() const { return failure_ != nullptr; }

  // Returns whether anything moved.
  bool advance();

  // Whether a message that has this group's id is for it, and not for a subgroup with the same id.
  bool is_addressee(const Message& message) const;
  void deliver(Message& message);
  void detach_borrowed();

  // Whether it is idle, and a member has sent a message of the next collective or has failed it.
  bool probe() { return !has_work() && (channel_.matcher.probe() || has_failed()); }
  // Gives the members their ranks in the job: see with_job_ranks().
  void number_members(std::span<const std::size_t> job_ranks);
  // Says what the head is waiting for. There must be one. With `times_out`, it then fails.
  std::string diagnose(bool times_out);

  // Looks for a stall. It is called now and then while there is work.
  void tick(Time now);
  // Fails what is unfinished, here and on the other members.
  void abandon(const Error& reason) { fail_from(sequence_, reason); }
  // Fails a group that will never open. It answers the members whose join has succeeded.
  void fail_join(const Error& reason);
  // Fails the collective with this context, and all later ones. Returns whether there is one.
  bool cancel(const void* context);

 private:
  // The head has met an error. Reporting it waits, since another member may send the first cause.
  struct DeferredError {
    Error error;
    Time deadline;
  };

  void use(LaneChoice lanes, std::shared_ptr<const PlanCache> plans, Span record) noexcept;
  Offload* offload_for(const PreparedCollective& call) const;
  bool head_has_failed() const { return failure_ && failure_->covers(sequence_); }
  // Both return whether the head has ended.
  bool run_head();
  bool fail_head();
  bool trace_transfers(const PreparedCollective& call);  // Returns whether tracing is on.
  void start(const PreparedCollective& call);
  void finish_head(Status status);
  void begin_record(Span& span, const PreparedCollective& call);
  static void end_record(Span& span, const PreparedCollective& call);

  FaultContext& faults() const { return *context_->faults; }
  void defer_current_exception();
  void defer_mismatch(const Mismatch& mismatch);
  StallDiagnosis& diagnosis();
  void deliver_control(const Message& message);
  void answer(const ControlQueue::Address& asker, Rank from, std::uint64_t sequence);
  void fail_here(const Error& cause);
  void warn_and_fail(const Error& error);
  void fail_from(std::uint64_t sequence, const Error& error);
  void tell_neighbours();
  void record_job_ranks() noexcept;
  void warn(std::string_view cause, std::string_view text) const;
  std::string describe_head() const;
  std::string describe_wait() const;
  std::string describe_past() const;

  GroupContext* context_;
  Operation* head_ = nullptr;
  Operation* tail_ = nullptr;
  Executor* executor_ = nullptr;  // Taken from the pool while the head runs.
  std::uint64_t sequence_ = 0;    // The head's.
  std::uint64_t submitted_ = 0;
  std::unique_ptr<GroupFailure> failure_;
  std::optional<DeferredError> deferred_;
  std::shared_ptr<const PlanCache> plans_;
  mutable Channel channel_;
  aggregation::JobKey job_key_{};
  mutable std::unique_ptr<Offload> offload_;  // Made when a plan first needs it.

  LaneChoice lanes_;
  bool needs_progress_ = false;
  bool is_executor_canceled_ = false;
  std::uint32_t join_rounds_ = 0;
  StallWatch watch_;
  std::unique_ptr<StallDiagnosis> diagnosis_;  // Of the head.
  Span record_;
};

}  // namespace sharp
