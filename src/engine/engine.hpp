#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/group.hpp"
#include "engine/join.hpp"
#include "engine/lanes.hpp"
#include "engine/services.hpp"

namespace sharp {

enum class Activity : std::uint8_t {
  none,     // There is no work.
  waiting,  // There is, and it waits for other ranks.
  moved,
};

// The collectives of one endpoint: its groups, its joins and its lanes. It never blocks, works only
// inside its calls, and leaves locking to the caller.
class Engine final : MessageSink {
 public:
  // Collectives in flight, over all groups.
  static constexpr std::size_t kMaxInFlight = 65536;

  Engine(Platform& platform, Settings settings, Lanes lanes, Listener& listener);

  // The listener hears of `context` when the group is open or has failed, unless it is left first.
  // The nth join of some members and key is matched with the other members' nth.
  Group& join(std::span<const MemberAddress> members, Rank rank, Bytes key, void* context);
  // Gives up a group. Its unfinished collectives end with Status::canceled, on all members.
  void leave(Group& group);
  // Fails all unfinished work, before the endpoint goes. Returns whether there was any, in which
  // case the other members hear of it only if progress goes on for a while.
  bool announce_closing();

  // The last call before the set-up lane goes.
  void close_lanes() {
    lanes_.for_each([](Lane& lane) { lane.announce_closing(); });
  }

  // For an open group and a valid request. Returns false if too many are in flight.
  bool submit(Group& group, const Request& request, void* context, bool reports_success);

  // Every so many calls it also does what is not urgent, such as looking at the clock. A caller
  // that polls slowly should ask for that with `overdue`.
  Activity progress(bool overdue = false);

  // Whether the work in hand waits on the set-up lane, whose owner should then be polled each
  // time. Otherwise once in a while is enough, which matters as that poll is a system call.
  bool waits_on_setup_lane() const {
    return active_.empty() || active_on_setup_lane_ > 0 || is_joining();
  }
  bool is_joining() const { return awaited_joins_ > 0; }
  bool has_work() const { return !active_.empty() || is_joining(); }

  Tracer& tracer() const { return *services_.board.tracer; }
  const Lanes& lanes() const { return lanes_; }

 private:
  static constexpr std::uint32_t kPollsPerTick = 256;

  struct PendingJoin {
    std::unique_ptr<Join> join;
    void* context;
    bool awaited = true;  // The listener has yet to hear of it.
  };

  // Joins of the same members and key run one at a time, oldest first.
  struct JoinQueue {
    std::list<PendingJoin> joins;
    std::uint64_t activity = 0;  // Those that wait their turn are not stalled while this changes.
  };

  struct Entry {
    std::unique_ptr<Group> group;
    PendingJoin* pending = nullptr;
    bool left = false;  // It goes once its join and its work have ended.
  };

  void deliver(Message& message) override;
  bool advance_groups();
  bool advance_joins();
  void give_up(PendingJoin& pending, const Error& reason);
  void fail_early(PendingJoin& pending, const Error& failure);
  void end_join(PendingJoin& pending);
  void report(PendingJoin& pending, const Error* failure);
  void tick();

  // In this order, since each points into those above it.
  Settings settings_;
  Lanes lanes_;
  Services services_;
  JoinMail mail_;
  std::unordered_map<GroupId, Entry> groups_;
  std::unordered_map<std::uint64_t, JoinQueue> joins_;  // By identity.

  std::vector<Group*> active_;  // Those with work.
  std::size_t active_on_setup_lane_ = 0;
  std::size_t awaited_joins_ = 0;
  std::vector<GroupId> draining_;  // Left, with work that has yet to let go of its buffers.
  GroupId last_group_;
  std::uint32_t polls_ = 0;
};

}  // namespace sharp
