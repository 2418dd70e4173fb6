#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "engine/wireup/join.hpp"

namespace sharp {

// The joins of one endpoint. Those of the same members and key run one at a time, oldest first. A
// join that fails locally still takes part, and votes to fail. That keeps join sequence numbers
// equal on all members, with no need to send or remember them.
//
// Only a join that can never end is aborted: a member is lost, or lists other members under the
// same key. The members are then out of step, so all further joins of that list and key fail too.
class Joins : NonMovable {
 public:
  static constexpr std::size_t kMaxUnfinished = 65536;

  // `ended` hears of each group whose join no longer needs it.
  Joins(JoinContext& context, Listener& listener, std::function<void(Group&)> ended)
      : context_(&context), listener_(&listener), ended_(std::move(ended)) {}

  bool empty() const { return queues_.empty(); }
  // Whether the listener has yet to hear of any.
  bool is_awaited() const { return awaited_ > 0; }

  // Throws Error if there are too many.
  void start(Group& group, std::span<const MemberAddress> members, Bytes key, void* context);
  // The listener will not hear of this group's join. Returns whether that has yet to end.
  bool leave(const Group& group);
  void leave_all();
  // Returns whether there is one with this context.
  bool cancel(const void* context);
  // When some of their messages may have been lost.
  void abort_all(const Error& reason);

  void deliver(const Message& message);
  // Returns whether anything moved.
  bool advance();
  void tick(Time now);

 private:
  static constexpr std::size_t kMostAborts = 1024;

  struct Pending {
    std::unique_ptr<Join> join;
    Group* group;
    void* context;
    bool awaited = true;   // The listener has yet to hear of it.
    bool aborted = false;  // Its neighbours have been told.
  };

  struct JoinQueue {
    std::list<Pending> joins;
    std::uint64_t activity = 0;  // Queued joins do not count as stalled while this changes.
    std::optional<JoinAbort> abort;
  };

  struct Abort {
    std::uint64_t identity;
    JoinAbort news;
    Time time;
    std::optional<MemberList> list{};  // Once the join has been called here.
  };

  bool advance(JoinQueue& queue);
  bool has_ended(JoinQueue& queue);
  void end(Pending& pending);
  void give_up(Pending& pending, const Error& reason);
  void fail_early(Pending& pending, const Error& failure);
  void report(Pending& pending, const Error* failure);

  Abort* find_abort(std::uint64_t identity);
  void abort(std::uint64_t identity, const JoinAbort& news, const Link* from = nullptr);
  void compare(const MemberList& theirs, Link& from);

  FaultContext& faults() const { return *context_->faults; }

  JoinContext* context_;
  Listener* listener_;
  std::function<void(Group&)> ended_;
  JoinInbox inbox_;
  std::unordered_map<std::uint64_t, JoinQueue> queues_;  // By identity.
  std::unordered_map<const Group*, MemberList> lists_;   // Until the group is left.
  std::deque<Abort> aborts_;                             // The latest.
  std::size_t unfinished_ = 0;
  std::size_t awaited_ = 0;
};

}  // namespace sharp
