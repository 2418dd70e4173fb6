#include "engine/engine.hpp"

#include <algorithm>
#include <utility>

#include "base/digest.hpp"

namespace sharp {
namespace {

std::uint64_t host_of(Platform& platform, const Settings& settings) {
  return Digest()
      .add(settings.host_id.empty() ? platform.host_identity() : settings.host_id)
      .value();
}

// The other network lanes make their connections over it.
std::size_t uses_setup_lane(const Group& group) {
  return is_network(group.lanes().local) || is_network(group.lanes().remote) ? 1 : 0;
}

}  // namespace

Engine::Engine(Platform& platform, Settings settings, Lanes lanes, Listener& listener)
    : settings_(std::move(settings)),
      lanes_(std::move(lanes)),
      services_{&platform,
                &settings_,
                &listener,
                host_of(platform, settings_),
                platform.clock_identity(),
                {&lanes_, this}},
      // Messages meant for an earlier endpoint of the same name should find no group.
      last_group_(static_cast<GroupId>(platform.random())) {
  lanes_.for_each([&](Lane& lane) { lane.poll(*this); });  // They post their receives.
}

Group& Engine::join(std::span<const MemberAddress> members, Rank rank, Bytes key, void* context) {
  do {
    ++last_group_;
  } while (last_group_ == kNoGroup || groups_.contains(last_group_));
  if (active_.capacity() <= groups_.size()) active_.reserve(2 * groups_.size() + 1);

  const std::uint64_t identity = join_identity(members, key);
  auto join = std::make_unique<Join>(services_, mail_, identity, members, rank, last_group_);
  Entry& entry =
      groups_.emplace(last_group_, Entry{std::make_unique<Group>(services_, last_group_)})
          .first->second;
  std::list<PendingJoin>& queue = joins_[identity].joins;
  entry.pending = &queue.emplace_back(PendingJoin{std::move(join), context});
  queue.front().join->resume();
  ++awaited_joins_;
  return *entry.group;
}

void Engine::leave(Group& group) {
  Entry& entry = groups_.at(group.id());
  entry.left = true;
  if (PendingJoin* pending = entry.pending) {
    give_up(*pending, Error(Status::canceled, "rank {} closed the group while joining",
                            pending->join->rank()));
    advance_joins();
  } else if (group.has_work()) {
    group.abandon(Error(Status::canceled, "rank {} closed the group with collectives in flight",
                        group.plans().rank()));
    draining_.push_back(group.id());
    advance_groups();
  } else {
    groups_.erase(group.id());
  }
}

bool Engine::announce_closing() {
  const auto reason = [](Rank rank) {
    return Error(Status::canceled, "rank {} closed its endpoint with work in flight", rank);
  };
  for (Group* group : active_) group->abandon(reason(group->plans().rank()));
  for (auto& [identity, queue] : joins_) {
    for (PendingJoin& pending : queue.joins) give_up(pending, reason(pending.join->rank()));
  }
  return !active_.empty() || !joins_.empty();
}

void Engine::give_up(PendingJoin& pending, const Error& reason) {
  pending.join->veto(reason);
  pending.join->record_failure(reason);
  if (std::exchange(pending.awaited, false)) --awaited_joins_;
}

[[gnu::noinline]] bool Engine::submit(Group& group, const Request& request, void* context,
                                      bool reports_success) {
  if (services_.in_flight == kMaxInFlight) return false;
  const bool was_active = group.has_work();
  group.submit(request, context, reports_success);
  if (was_active) return true;

  group.advance();
  if (group.has_work()) {
    active_.push_back(&group);
    active_on_setup_lane_ += uses_setup_lane(group);
  }
  return true;
}

Activity Engine::progress(bool overdue) {
  bool moved = false;
  if (waits_on_setup_lane()) {
    for (const LaneKind kind : {LaneKind::peer, LaneKind::verbs, LaneKind::ucx}) {
      if (Lane* lane = lanes_.find(kind)) moved |= lane->poll(*this);
    }
  }
  if (++polls_ % kPollsPerTick == 0 || overdue) [[unlikely]] {
    tick();
  }
  if (!joins_.empty() && (moved || is_joining())) moved |= advance_joins();
  tracer().lapse();
  moved |= advance_groups();
  if (moved) return Activity::moved;
  return has_work() ? Activity::waiting : Activity::none;
}

[[gnu::noinline]] void Engine::deliver(Message& message) {
  const Envelope envelope = Envelope::of(message);
  if (envelope.is_for_lane()) {
    if (Lane* lane = lanes_.find(static_cast<LaneKind>(envelope.source()))) {
      lane->on_control(*message.from, message.payload());
    }
    message.release();
  } else if (envelope.group == kNoGroup) {
    mail_.deliver(message);
  } else if (const auto entry = groups_.find(envelope.group); entry != groups_.end()) {
    entry->second.group->deliver(message);
  } else {
    discard(message);
  }
}

bool Engine::advance_groups() {
  bool moved = false;
  for (std::size_t i = 0; i < active_.size();) {
    Group& group = *active_[i];
    moved |= group.advance();
    if (group.has_work()) {
      ++i;
      continue;
    }
    active_[i] = active_.back();
    active_.pop_back();
    active_on_setup_lane_ -= uses_setup_lane(group);
    if (!draining_.empty() && std::erase(draining_, group.id()) > 0) groups_.erase(group.id());
  }
  return moved;
}

bool Engine::advance_joins() {
  bool moved = false;
  for (auto entry = joins_.begin(); entry != joins_.end();) {
    auto& [queue, activity] = entry->second;
    while (!queue.empty()) {
      Join& join = *queue.front().join;
      const std::uint32_t steps = join.steps_done();
      const bool ended = join.advance();
      if (ended || join.steps_done() != steps) {
        moved = true;
        ++activity;
      }
      if (join.is_suspended()) {  // Those behind it would meet the same failure.
        for (PendingJoin& pending : queue) fail_early(pending, *join.failure());
      }
      if (!ended) break;
      end_join(queue.front());
      queue.pop_front();
    }
    entry = queue.empty() ? joins_.erase(entry) : std::next(entry);
  }
  return moved;
}

void Engine::end_join(PendingJoin& pending) {
  Join& join = *pending.join;
  Entry& entry = groups_.at(join.group());
  entry.pending = nullptr;
  if (const std::optional<Error>& failure = join.failure()) {
    report(pending, &*failure);
  } else {
    join.open(*entry.group);
    // It was given up too late for a veto, so the others have a group and must hear otherwise.
    if (!pending.awaited) {
      entry.group->abandon(Error(Status::canceled, "rank {} gave up the join", join.rank()));
    }
    report(pending, nullptr);
  }
  if (entry.left) groups_.erase(join.group());
}

void Engine::fail_early(PendingJoin& pending, const Error& failure) {
  if (!pending.awaited) return;
  pending.join->veto(failure);
  report(pending, &failure);
}

void Engine::report(PendingJoin& pending, const Error* failure) {
  if (!std::exchange(pending.awaited, false)) return;
  --awaited_joins_;
  if (failure != nullptr) {
    services_.platform->warn(fmt::format("join failed: {}", failure->what()));
    pending.join->record_failure(*failure);
  }
  services_.listener->on_joined(pending.context, failure);
}

// Waiting steps read only the links that they need. This reads the rest, so that messages for idle
// groups never block those behind them.
[[gnu::noinline]] void Engine::tick() {
  bool slots_wanted = false;
  lanes_.for_each([&](Lane& lane) {
    lane.poll(*this);
    slots_wanted |= lane.wants_slots_back();
    if (!joins_.empty()) lane.accept_offers();
  });
  if (slots_wanted) {
    for (auto& [id, entry] : groups_) entry.group->detach_borrowed();
  }

  const Time now = services_.platform->now();
  tracer().note_poll();
  services_.notices.retry(now);
  for (Group* group : active_) group->tick(now);
  for (auto& [identity, queue] : joins_) {
    for (PendingJoin& pending : queue.joins) {
      if (!pending.awaited) continue;
      if (const auto timeout = pending.join->check_clock(now, queue.activity)) {
        fail_early(pending, *timeout);
      }
    }
  }
  advance_joins();
}

}  // namespace sharp
