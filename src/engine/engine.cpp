#include "engine/engine.hpp"

#include <algorithm>
#include <new>
#include <tuple>
#include <utility>

#include "base/copy_method.hpp"
#include "base/digest.hpp"

namespace sharp {
namespace {

// The most that the time between two ticks adds to FaultContext::polled_time.
constexpr Duration kLongestTick = std::chrono::milliseconds(250);
// The same if messages came. More may be unread behind them, since a poll reads only a few.
constexpr Duration kLongestBusyTick = std::chrono::milliseconds(20);

std::uint64_t host_of(Platform& platform, const Settings& settings) {
  return Digest()
      .add(settings.host_id.empty() ? platform.host_identity() : settings.host_id)
      .value();
}

}  // namespace

LaneEnvironment lane_environment(Platform& platform, const Settings& settings, StableMemory& stable,
                                 Tracer& tracer) {
  const auto control_header = [](LaneKind kind) { return Envelope::for_lane(kind).header(); };
  const bool streams_slots =
      settings.streaming_threshold != SIZE_MAX && copy_method() != CopyMethod::string;
  return {&platform,       &tracer,        &stable,
          &settings.verbs, control_header, {settings.single_copy, streams_slots}};
}

Lanes open_lanes(Platform& platform, const Settings& settings, StableMemory& stable, Tracer& tracer,
                 std::unique_ptr<Lane> setup, std::unique_ptr<Lane> given) {
  return {lane_environment(platform, settings, stable, tracer), settings.lanes, std::move(setup),
          std::move(given)};
}

Engine::Engine(Platform& platform, Settings settings, Lanes lanes,
               std::unique_ptr<Liveness> liveness, Listener& listener,
               std::unique_ptr<aggregation::Connector> connector)
    : settings_(std::move(settings)),
      lanes_(std::move(lanes)),
      liveness_(std::move(liveness)),
      channel_context_{&lanes_, this},
      fault_context_{&platform, liveness_.get(), &channel_context_.directory, settings_.timeout},
      aggregators_(platform, fault_context_.polled_time, settings_.aggregation, settings_.timeout,
                   std::move(connector)),
      group_context_{&listener, &fault_context_, &aggregators_},
      join_context_{&settings_, &lanes_, &fault_context_, &aggregators_,
                    host_of(platform, settings_)},
      joins_(join_context_, listener, [this](Group& group) { erase_if_closed(group); }),
      // Messages meant for an earlier endpoint of the same name should find no group.
      last_group_(static_cast<GroupId>(platform.random())),
      last_tick_(platform.now()) {
  settings_.listed_aggregators = aggregators_.counters.listed;
  lanes_.for_each([&](Lane& lane) { lane.poll(*this); });  // They post their receives.
}

// An exception that gets this far has left something half done, and it is not known which
// group or join that belongs to. So all of them fail.
template <class Body>
void Engine::guard(Body body) {
  try {
    body();
  } catch (const Error& error) {
    fatal_error_ = error;
  } catch (const std::bad_alloc&) {
    fatal_error_ = group_context_.out_of_memory;
  }
}

[[gnu::cold]] void Engine::fail_everything() {
  joins_.abort_all(*fatal_error_);
  has_lost_messages_ = true;
  for (auto& [id, entry] : groups_) {
    entry.has_lost_messages = true;
    if (entry.group.has_failed() && !entry.group.has_work()) continue;
    entry.group.abandon(Error(fatal_error_->status(), "rank {} has lost messages: {}",
                              entry.group.rank(), fatal_error_->what()));
  }
  fatal_error_.reset();
}

Group& Engine::join(std::span<const MemberAddress> members, Rank rank, Bytes key, void* context) {
  do {
    last_group_ = (last_group_ + 1) % kSubgroupBit;
  } while (last_group_ == kNoGroup || groups_.contains(last_group_));
  if (joins_.empty() && std::exchange(has_closed_groups_, false)) {
    lanes_.for_each([](Lane& lane) { lane.drop_departed(); });
  }

  Group& group = add(last_group_, static_cast<Rank>(members.size()), rank)->second.group;
  try {
    joins_.start(group, members, key, context);
  } catch (...) {
    joins_.leave(group);
    groups_.erase(last_group_);
    throw;
  }
  return group;
}

Group& Engine::make_subgroup(const Group& parent, std::span<const std::size_t> ranks,
                             std::uint64_t key) {
  const Subgroup subgroup(parent, ranks, key);
  if (has_lost_messages_ && find(parent)->second.has_lost_messages) {
    throw Error(Status::io_error,
                "rank {} has lost messages since it made the parent group, so it must join anew",
                parent.rank());
  }
  ClosedGroups& closed = group_context_.closed_groups;
  closed.expect_subgroups();
  const auto [first, last] = groups_.equal_range(subgroup.id());
  const auto is_same = [&](const Groups::value_type& other) {
    return salt_of(other.second.group.identity()) == salt_of(subgroup.identity);
  };
  if (closed.has_subgroup(subgroup.identity) || std::any_of(first, last, is_same)) {
    throw Error(Status::invalid,
                "key {} has been used for a subgroup of this parent with the same ranks", key);
  }

  const auto entry = add(subgroup.id(), subgroup.size, subgroup.rank);
  Group& group = entry->second.group;
  try {
    subgroup.open(group, join_context_, subsets_);
  } catch (...) {
    groups_.erase(entry);
    throw;
  }
  early_.redeliver(group.id(), *this);
  return group;
}

Engine::Groups::iterator Engine::add(GroupId id, Rank size, Rank rank) {
  if (active_.capacity() <= groups_.size()) active_.reserve(2 * groups_.size() + 1);
  return groups_.emplace(std::piecewise_construct, std::tuple(id),
                         std::tie(group_context_, channel_context_, id, size, rank));
}

Engine::Groups::iterator Engine::find(const Group& group) {
  auto [entry, end] = groups_.equal_range(group.id());
  while (&entry->second.group != &group) ++entry;
  return entry;
}

void Engine::leave(Group& group) {
  enqueue_inline_call();
  if (group.has_work()) {
    group.abandon(Error(Status::canceled, "rank {} closed the group with collectives in flight",
                        group.rank()));
  }
  const bool is_joining = !is_subgroup(group.id()) && joins_.leave(group);
  const auto entry = find(group);
  if (!is_joining && !group.has_work()) return erase(entry);
  entry->second.is_closed = true;
  ++closed_count_;
  if (!fatal_error_) guard([&] { is_joining ? joins_.advance() : advance_groups(); });
}

void Engine::erase_if_closed(const Group& group) {
  if (closed_count_ == 0) return;
  if (const auto entry = find(group); entry->second.is_closed) {
    erase(entry);
    --closed_count_;
  }
}

void Engine::erase(Groups::iterator entry) {
  groups_.erase(entry);
  has_closed_groups_ = true;
}

bool Engine::announce_closing() {
  enqueue_inline_call();
  for (Group* group : active_) {
    group->abandon(
        Error(Status::canceled, "rank {} closed its endpoint with work in flight", group->rank()));
  }
  joins_.leave_all();
  return !active_.empty() || !joins_.empty() || fault_context_.control.is_flushing();
}

bool Engine::submit(Group& group, const Request& request, void* context, bool reports_success) {
  const Run result = run(group, request, context, nullptr, reports_success);
  try {
    if (result == Run::finished && reports_success) {
      group_context_.listener->on_finished(context, nullptr);
    }
  } catch (const std::bad_alloc&) {
    // Every group fails, so that trying the call again cannot put this rank out of step.
    fatal_error_ = group_context_.out_of_memory;
    progress();
    throw;
  }
  return result != Run::refused;
}

Engine::Run Engine::run(Group& group, const Request& request, void* context, Waiter* waiter,
                        bool reports_success) {
  enqueue_inline_call();
  if (group_context_.in_flight == kMaxInFlight) return Run::refused;
  if (!group.can_run_inline(request)) {
    enqueue(group, request, context, reports_success);
  } else if (group.run_inline(request, context, waiter)) {
    return Run::finished;
  } else {
    enqueue_inline_call(reports_success);
  }
  return Run::pending;
}

void Engine::enqueue_inline_call(bool reports_success) {
  if (group_context_.running_inline == nullptr) [[likely]] {
    return;
  }
  ++takeovers_;
  enqueue(*group_context_.running_inline, group_context_.executors.next().request(),
          group_context_.operations.next().context, reports_success);
}

[[gnu::noinline]] void Engine::enqueue(Group& group, const Request& request, void* context,
                                       bool reports_success) {
  const bool was_active = group.has_work();
  group.submit(request, context, reports_success);
  if (was_active) return;

  guard([&] { group.advance(); });
  if (group.has_work()) {
    active_.push_back(&group);
    active_needing_progress_ += group.needs_progress() ? 1U : 0U;
    active_on_setup_lane_ += group.needs_setup_lane() ? 1U : 0U;
  }
}

bool Engine::probe(Group& group) {
  enqueue_inline_call();
  bool has_message = false;
  guard([&] { has_message = group.probe(); });
  return has_message;
}

std::optional<std::string> Engine::diagnose(Group& group, bool times_out) {
  enqueue_inline_call();
  if (!group.has_work()) return std::nullopt;
  return group.diagnose(times_out);
}

bool Engine::cancel_collective(const void* context) {
  enqueue_inline_call();
  return std::ranges::any_of(active_, [&](Group* group) { return group->cancel(context); });
}

Activity Engine::progress(bool overdue) {
  enqueue_inline_call();
  bool moved = false;
  guard([&] { moved = poll(overdue); });
  if (fatal_error_) [[unlikely]] {
    guard([&] {
      fail_everything();
      joins_.advance();  // Even if a lane goes on throwing.
      advance_groups();
    });
  }
  if (moved) return Activity::moved;
  return has_work() ? Activity::waiting : Activity::none;
}

bool Engine::some_lane_awaits_setup() const {
  bool awaits = false;
  lanes_.for_each([&](const Lane& lane) { awaits |= lane.awaits_setup_lane(); });
  return awaits;
}

bool Engine::poll(bool overdue) {
  if (fatal_error_) [[unlikely]] {
    return false;
  }
  bool moved = false;
  if (++polls_ % kPollsPerTick == 0 || overdue) [[unlikely]] {
    moved = tick(overdue);
  } else if (active_needing_progress_ > 0 || waits_on_setup_lane()) {
    lanes_.for_each([&](Lane& lane) {
      if (lane.capabilities().needs_progress) moved |= lane.poll(*this);
    });
    if (!joins_.empty() && (moved || is_joining())) moved |= joins_.advance();
  }
  tracer().lapse();
  return advance_groups() || moved;
}

[[gnu::noinline]] void Engine::deliver(Message& message) {
  has_received_ = true;
  try {
    route(message);
  } catch (const std::bad_alloc&) {
    message.release();
    fatal_error_ = group_context_.out_of_memory;
  }
}

void Engine::route(Message& message) {
  const Envelope envelope = Envelope::of(message);
  const bool is_control = envelope.kind() == MessageKind::control;
  if (is_control && message.from->kind() != lanes_.setup().kind()) {
    message.release();
    return;
  }
  for (auto [entry, end] = groups_.equal_range(envelope.group); entry != end; ++entry) {
    if (Group& group = entry->second.group; group.is_addressee(message)) {
      return group.deliver(message);
    }
  }
  if (is_subgroup(envelope.group)) return route_to_absent_subgroup(message);

  if (is_control && envelope.group != kNoGroup) {
    group_context_.closed_groups.answer(fault_context_.control, message);
  } else if (is_control && envelope.subject() != Subject::lane) {
    joins_.deliver(message);
  } else if (is_control && envelope.source() < kMaxLaneKinds) {
    if (Lane* lane = lanes_.find(static_cast<LaneKind>(envelope.source()))) {
      lane->on_control(*message.from, message.payload());
    }
  }
  discard(message);
}

// The subgroup has been closed here, or has not been made yet.
void Engine::route_to_absent_subgroup(Message& message) {
  const Envelope envelope = Envelope::of(message);
  const ClosedGroups& closed = group_context_.closed_groups;
  switch (envelope.kind()) {
    case MessageKind::credit: break;  // It follows messages from this rank, so it is never early.
    case MessageKind::control:
      closed.answer(fault_context_.control, message);
      if (closed.has_subgroup(envelope.signature)) {
        early_.discard_those_before(message);
      } else if (envelope.subject() == Subject::failure) {
        message.detach();
        return early_.add(message, false);
      }
      break;
    default:
      return early_.add(
          message, closed.has_subgroup_with_id(envelope.group) || groups_.contains(envelope.group));
  }
  message.release();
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
    active_needing_progress_ -= group.needs_progress() ? 1U : 0U;
    active_on_setup_lane_ -= group.needs_setup_lane() ? 1U : 0U;
    erase_if_closed(group);
  }
  return moved;
}

// Waiting steps read only the links that they need. This reads the rest, so that messages for idle
// groups never block those behind them. On a host of many ranks that takes long, and pulls away
// the cache lines that they are about to write, so a rank that is waiting seldom does it, unless
// a recent sweep has found something to do.
[[gnu::noinline]] bool Engine::tick(bool overdue) {
  const bool reads_all =
      overdue || sweeps_due_ > 0 || active_.empty() || polls_ % kPollsPerSweep == 0;
  const Time now = fault_context_.platform->now();
  fault_context_.polled_time +=
      std::min(now - std::exchange(last_tick_, now),
               std::exchange(has_received_, false) ? kLongestBusyTick : kLongestTick);
  fault_context_.control.retry(fault_context_.polled_time);

  bool moved = false;
  bool slots_wanted = false;
  lanes_.for_each([&](Lane& lane) {
    const SharedMemory* memory = lane.shared_memory();
    if (memory == nullptr || reads_all) moved |= lane.poll(*this);
    if (memory != nullptr && reads_all) slots_wanted |= memory->wants_slots_back();
    if (!joins_.empty()) lane.accept_connections();
  });
  if (sweeps_due_ > 0) --sweeps_due_;
  if (reads_all && moved) sweeps_due_ = std::max(sweeps_due_, 1U);
  if (slots_wanted) sweeps_due_ = kSweepsAfterShortage;
  if (slots_wanted) {
    for (auto& [id, entry] : groups_) entry.group.detach_borrowed();
    early_.detach();
  }
  // Whatever has just arrived counts before anything is judged to have stalled.
  moved |= joins_.advance();
  moved |= advance_groups();

  tracer().note_poll();
  liveness_->tick(fault_context_.polled_time);
  for (Group* group : active_) group->tick(now);
  joins_.tick(now);
  return moved;
}

}  // namespace sharp
