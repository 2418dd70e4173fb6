#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/group.hpp"
#include "engine/proto/early_messages.hpp"
#include "engine/settings.hpp"
#include "engine/wireup/joins.hpp"
#include "engine/wireup/subgroup.hpp"
#include "lane/lanes.hpp"

namespace sharp {

enum class Activity : std::uint8_t {
  none,     // There is no work.
  waiting,  // There is, and it waits for other ranks.
  moved,
};

LaneEnvironment lane_environment(Platform& platform, const Settings& settings, StableMemory& stable,
                                 Tracer& tracer);
// Opens the lanes that the settings list: see Lanes.
Lanes open_lanes(Platform& platform, const Settings& settings, StableMemory& stable, Tracer& tracer,
                 std::unique_ptr<Lane> setup, std::unique_ptr<Lane> given = nullptr);

// The collectives of one endpoint: its groups, its joins and its lanes. It never blocks, works only
// inside its calls, and leaves locking to the caller.
class Engine final : MessageSink {
 public:
  // Collectives in flight, over all groups.
  static constexpr std::size_t kMaxInFlight = 65536;

  // Without a connector, it uses no aggregators.
  Engine(Platform& platform, Settings settings, Lanes lanes, std::unique_ptr<Liveness> liveness,
         Listener& listener, std::unique_ptr<aggregation::Connector> connector = nullptr);

  // The listener hears of `context` when the group is open or has failed, unless it is left first.
  // The nth join of some members and key is matched with the other members' nth.
  Group& join(std::span<const MemberAddress> members, Rank rank, Bytes key, void* context);
  // Makes a group of some members of an open one, which is open at once and does not depend on its
  // parent afterwards. It is matched with those that the other members make, at any time, from the
  // same parent, ranks and key. These three must never be used together again. `ranks` is as in
  // Subgroup. Throws Error.
  Group& make_subgroup(const Group& parent, std::span<const std::size_t> ranks, std::uint64_t key);
  // Gives up a group. Its unfinished collectives end with Status::canceled, on all members.
  void leave(Group& group);
  // Fails all unfinished work, before the endpoint goes. Returns whether there was any, in which
  // case the other members hear of it only if progress goes on for a while.
  bool announce_closing();

  // The last call before the set-up lane goes.
  void close_lanes() {
    lanes_.for_each([](Lane& lane) { lane.announce_closing(); });
  }

  // Starts a collective of an open group. Returns false if too many are in flight.
  bool submit(Group& group, const Request& request, void* context, bool reports_success);

  // Like submit(), but a short collective may spin in the waiter, and if it finishes here the
  // listener does not hear of it. While the waiter has released the lock, other threads may call
  // the engine.
  enum class Run : std::uint8_t { finished, pending, refused };
  Run run(Group& group, const Request& request, void* context, Waiter* waiter,
          bool reports_success = true);
  // Queues the collective that is running inline, if there is one, with a copy of its Request.
  // Calls that submit, advance or fail collectives start with this, and so take over from a
  // spinning thread.
  void enqueue_inline_call(bool reports_success = true);
  const std::uint64_t& takeovers() const { return takeovers_; }

  // As in Group. The second gives nothing if the group is idle.
  bool probe(Group& group);
  std::optional<std::string> diagnose(Group& group, bool times_out);

  // These fail the work that has this context, on all members, and return whether there is any.
  bool cancel_collective(const void* context);
  bool cancel_join(const void* context) { return joins_.cancel(context); }

  // The name may now be another process's, so what is known of its death no longer counts.
  void note_replaced(std::uint64_t name) { channel_context_.directory.note_replaced(name); }

  // Every so many calls it also does what is not urgent, such as looking at the clock. A caller
  // that polls slowly should ask for that with `overdue`.
  Activity progress(bool overdue = false);

  // Whether the unfinished work waits on the set-up lane, whose owner should then be polled each
  // time. Otherwise once in a while is enough, which matters as that poll is a system call.
  bool waits_on_setup_lane() const {
    return active_.empty() || active_on_setup_lane_ > 0 || is_joining() ||
           (active_needing_progress_ > 0 && some_lane_awaits_setup());
  }
  bool is_joining() const { return joins_.is_awaited(); }
  bool has_work() const { return !active_.empty() || is_joining(); }

  Tracer& tracer() const { return lanes_.tracer(); }
  const Lanes& lanes() const { return lanes_; }
  const Settings& settings() const { return settings_; }
  const AggregationCounters& aggregation_counters() const { return aggregators_.counters; }

 private:
  static constexpr std::uint32_t kPollsPerTick = 256;
  static constexpr std::uint32_t kPollsPerSweep = 16 * kPollsPerTick;
  // A sender that has run out of slots will soon do so again.
  static constexpr std::uint32_t kSweepsAfterShortage = 256;

  struct Entry {
    Entry(GroupContext& context, ChannelContext& channels, GroupId id, Rank size, Rank rank)
        : group(context, channels, id, size, rank) {}

    Group group;
    bool is_closed = false;  // It is erased once its join and its work have ended.
    // It was here when messages may have been lost, which may have been for a subgroup of it.
    bool has_lost_messages = false;
  };
  using Groups = std::unordered_multimap<GroupId, Entry>;  // Subgroups may share an id.

  void deliver(Message& message) override;
  void route(Message& message);
  void route_to_absent_subgroup(Message& message);
  Groups::iterator add(GroupId id, Rank size, Rank rank);
  Groups::iterator find(const Group& group);
  bool some_lane_awaits_setup() const;
  bool poll(bool overdue);
  void enqueue(Group& group, const Request& request, void* context, bool reports_success);
  bool advance_groups();
  void erase_if_closed(const Group& group);
  void erase(Groups::iterator entry);
  bool tick(bool overdue);
  template <class Body>
  void guard(Body body);
  void fail_everything();

  // In this order, since each points into those above it.
  Settings settings_;
  Lanes lanes_;
  std::unique_ptr<Liveness> liveness_;
  ChannelContext channel_context_;
  FaultContext fault_context_;
  Aggregators aggregators_;
  GroupContext group_context_;
  JoinContext join_context_;
  SubsetCache subsets_;
  Groups groups_;
  EarlyMessages early_;
  Joins joins_;

  std::vector<Group*> active_;  // Those with work.
  std::size_t active_needing_progress_ = 0;
  std::size_t active_on_setup_lane_ = 0;
  std::size_t closed_count_ = 0;  // Entries that are `is_closed`.
  std::uint64_t takeovers_ = 0;
  GroupId last_group_;
  std::uint32_t polls_ = 0;
  Time last_tick_;
  std::uint32_t sweeps_due_ = 0;  // One at each tick.
  bool has_received_ = false;     // Since the last tick.

  // Why some message may have been lost, until that has been acted on.
  std::optional<Error> fatal_error_;
  bool has_lost_messages_ = false;  // Ever.
  bool has_closed_groups_ = false;  // Since the lanes last dropped their departed peers.
};

}  // namespace sharp
