#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/channel.hpp"
#include "engine/services.hpp"
#include "engine/stall_watch.hpp"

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
  std::shared_ptr<const PlanBook> plans;
  std::vector<Channel::Route> routes;      // By rank.
  std::vector<Channel::Route> neighbours;  // On the set-up lane: enough to flood the group.
};

// Runs a group's collectives one after the other, in the order of the calls. Once one has failed
// so do all later ones, on every member: their messages can no longer be matched up.
class Group : Pinned {
 public:
  Group(Services& services, GroupId id)
      : services_(&services), channel_(services.board, id), id_(id) {}
  ~Group() {
    if (executor_ != nullptr && !canceled_) executor_->cancel();
  }

  GroupId id() const { return id_; }

  // `record` is the group's.
  void open(Membership membership, Span record);
  bool is_open() const { return plans_ != nullptr; }
  // These two need it open.
  const PlanBook& plans() const { return *plans_; }
  LaneChoice lanes() const { return lanes_; }

  void submit(const Request& request, void* context, bool reports_success);
  bool has_work() const { return head_ != nullptr; }

  // Returns whether anything moved.
  bool advance();
  // What needs doing only now and then, while there is work.
  void tick(Time now);

  void deliver(Message& message);
  void detach_borrowed();

  // Fails what is unfinished, here and on the other members.
  void abandon(const Error& reason);

 private:
  struct Failure {
    std::uint64_t first_failed;
    Error error;
  };

  bool run_head();
  bool fail_head();
  void finish_head(const Error* failure);
  void fail_here(Status status, std::string_view what);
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
  std::uint64_t identity_ = 0;
  std::unique_ptr<Failure> failure_;
  std::shared_ptr<const PlanBook> plans_;
  Channel channel_;

  GroupId id_;
  LaneChoice lanes_;
  bool canceled_ = false;  // The executor has been.
  std::vector<Channel::Route> neighbours_;
  StallWatch watch_;
  Span record_;
};

}  // namespace sharp
