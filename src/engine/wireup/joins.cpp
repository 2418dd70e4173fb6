#include "engine/wireup/joins.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace sharp {
namespace {

// For this long after a join is aborted for differing lists, its list is still compared with those
// of the members that ask, so that all of them get the error.
constexpr std::chrono::seconds kMismatchMemory{2};

Error describe_difference(const MemberList& ours, const MemberList& theirs) {
  constexpr const char* kStart = "the members differ under one comm_key";
  if (ours.size != theirs.size) {
    return {Status::mismatch, "{}: rank {} lists {}, and rank {} lists {}",
            kStart,           theirs.rank,
            theirs.size,      ours.rank,
            ours.size};
  }
  return {Status::mismatch,
          "{}: ranks {} and {} of {} list {}",
          kStart,
          theirs.rank,
          ours.rank,
          ours.size,
          ours.members == theirs.members ? "them in different orders" : "different endpoints"};
}

}  // namespace

void Joins::start(Group& group, std::span<const MemberAddress> members, Bytes key, void* context) {
  if (unfinished_ == kMaxUnfinished) {
    throw Error(Status::again, "an endpoint has at most {} unfinished joins", kMaxUnfinished);
  }
  const MemberList list = make_member_list(members, group.rank(), key);
  std::list<Pending> added;
  added.push_back(
      {std::make_unique<Join>(*context_, inbox_, list, members, group.id()), &group, context});
  lists_[&group] = list;
  JoinQueue& queue = queues_[list.identity];
  queue.joins.splice(queue.joins.end(), added);
  queue.joins.front().join->resume();
  ++unfinished_;
  ++awaited_;

  Abort* earlier = find_abort(list.identity);
  if (earlier == nullptr) return;
  earlier->list = list;
  earlier->time = faults().polled_time;
  queue.abort = earlier->news;  // Even if no member sent it: it has made this rank drop messages.
}

bool Joins::leave(const Group& group) {
  const auto list = lists_.find(&group);
  if (list == lists_.end()) return false;
  bool is_unfinished = false;
  if (const auto queue = queues_.find(list->second.identity); queue != queues_.end()) {
    for (Pending& pending : queue->second.joins) {
      if (pending.group != &group) continue;
      give_up(pending,
              Error(Status::canceled, "rank {} closed the group while joining", group.rank()));
      is_unfinished = true;
    }
  }
  lists_.erase(list);
  return is_unfinished;
}

void Joins::leave_all() {
  for (auto& [identity, queue] : queues_) {
    for (Pending& pending : queue.joins) {
      give_up(pending, Error(Status::canceled, "rank {} closed its endpoint with work in flight",
                             pending.group->rank()));
    }
  }
}

bool Joins::cancel(const void* context) {
  for (auto& [identity, queue] : queues_) {
    for (Pending& pending : queue.joins) {
      if (pending.context != context || !pending.awaited) continue;
      fail_early(pending,
                 Error(Status::canceled, "rank {} canceled the join", pending.group->rank()));
      return true;
    }
  }
  return false;
}

void Joins::abort_all(const Error& reason) {
  for (auto& [identity, queue] : queues_) abort(identity, {WireError(reason)});
}

void Joins::deliver(const Message& message) {
  const std::uint64_t identity = Envelope::of(message).signature;
  if (const auto news = read_control<JoinAbort>(message)) {
    abort(identity, *news, message.from);
  } else if (const auto list = read_control<MemberList>(message)) {
    compare(*list, *message.from);
  } else if (Envelope::of(message).subject() == Subject::join_step &&
             find_abort(identity) == nullptr && !inbox_.deliver(message)) {
    abort(identity, {WireError(Error(Status::exceeds_limit,
                                     "a member has too many messages for joins that it has not "
                                     "called"))});
  }
}

Joins::Abort* Joins::find_abort(std::uint64_t identity) {
  const auto found = std::ranges::find(aborts_, identity, &Abort::identity);
  return found == aborts_.end() ? nullptr : &*found;
}

void Joins::abort(std::uint64_t identity, const JoinAbort& news, const Link* from) {
  std::optional<MemberList> list;
  if (const auto found = queues_.find(identity);
      found != queues_.end() && !found->second.joins.empty()) {
    JoinQueue& queue = found->second;
    if (from != nullptr && !queue.joins.front().join->has_member(*from)) return;
    if (!queue.abort) queue.abort = news;
    list = queue.joins.front().join->list();
  }
  inbox_.discard(identity);
  if (find_abort(identity) != nullptr) return;
  if (aborts_.size() == kMostAborts) aborts_.pop_front();
  aborts_.push_back({identity, news, faults().polled_time, list});
}

// A key stands for one list of members, from its join until its group fails or is closed. If one
// of those members asks about another list, it has closed the group, as this rank may soon do too.
void Joins::compare(const MemberList& theirs, Link& from) {
  const ControlQueue::Address asker{&from, theirs.identity, kNoGroup, 0};
  if (const Abort* earlier = find_abort(theirs.identity)) {
    faults().control.send(asker, earlier->news);
    return;
  }
  if (theirs.key == 0) return;

  std::optional<MemberList> ours;
  for (const Abort& earlier : aborts_) {
    const bool has_differed = as_failure(earlier.news.why.status) == Status::mismatch;
    if (has_differed && faults().polled_time - earlier.time < kMismatchMemory && earlier.list &&
        earlier.list->key == theirs.key) {
      ours = earlier.list;
    }
  }
  for (const auto& [group, list] : lists_) {
    if (list.identity == theirs.identity) return;
    const bool is_over = group->has_failed() || (group->is_open() && group->has_member(from));
    if (list.key == theirs.key && !is_over) ours = list;
  }
  if (!ours) return;
  const JoinAbort news{WireError(describe_difference(*ours, theirs))};
  faults().control.send(asker, news);
  if (queues_.contains(ours->identity)) abort(ours->identity, news, &from);
}

bool Joins::advance() {
  bool moved = false;
  for (auto entry = queues_.begin(); entry != queues_.end();) {
    moved |= advance(entry->second);
    entry = entry->second.joins.empty() ? queues_.erase(entry) : std::next(entry);
  }
  return moved;
}

bool Joins::advance(JoinQueue& queue) {
  const std::uint64_t before = queue.activity;
  while (!queue.joins.empty() && has_ended(queue)) {
    Group& group = *queue.joins.front().group;
    end(queue.joins.front());
    queue.joins.pop_front();
    --unfinished_;
    ++queue.activity;
    ended_(group);
  }
  return queue.activity != before;
}

bool Joins::has_ended(JoinQueue& queue) {
  Pending& first = queue.joins.front();
  Join& join = *first.join;
  if (queue.abort) {
    if (!first.aborted) join.abort(*queue.abort);
    first.aborted = true;
    return !faults().control.is_flushing();
  }

  const std::uint32_t steps = join.steps_done();
  const bool ended = join.advance();
  if (join.steps_done() != steps) ++queue.activity;
  if (join.is_suspended()) {  // Those behind it would have the same failure.
    for (Pending& pending : queue.joins) fail_early(pending, *join.failure());
  }
  return ended;
}

void Joins::end(Pending& pending) {
  Join& join = *pending.join;
  // Only messages of the first pass can be for the next join.
  inbox_.discard(join.list().identity,
                 static_cast<std::uint32_t>(std::bit_width(join.list().size - 1)));
  if (const std::optional<Error>& failure = join.failure()) {
    pending.group->fail_join(*failure);
    report(pending, &*failure);
    return;
  }
  join.open(*pending.group);
  // It was given up too late for a veto, so the others have a group and must hear otherwise.
  if (!pending.awaited) {
    pending.group->abandon(
        Error(Status::canceled, "rank {} gave up the join", pending.group->rank()));
  }
  report(pending, nullptr);
}

void Joins::give_up(Pending& pending, const Error& reason) {
  pending.join->veto(reason);
  pending.join->record_failure(reason);
  if (std::exchange(pending.awaited, false)) --awaited_;
}

void Joins::fail_early(Pending& pending, const Error& failure) {
  if (!pending.awaited) return;
  pending.join->veto(failure);
  report(pending, &failure);
}

void Joins::report(Pending& pending, const Error* failure) {
  if (!pending.awaited) return;
  if (failure != nullptr) {
    faults().platform->warn_of(
        fmt::format("{} in join {}", describe(failure->status()), pending.join->list().identity),
        fmt::format("join failed: {}", failure->what()));
    pending.join->record_failure(*failure);
  }
  listener_->on_joined(pending.context, failure);
  pending.awaited = false;
  --awaited_;
}

void Joins::tick(Time now) {
  for (auto& [identity, queue] : queues_) {
    for (Pending& pending : queue.joins) {
      if (queue.abort) break;
      Join& join = *pending.join;
      if (join.is_stalled(now, queue.activity) && &pending == &queue.joins.front()) {
        if (const std::optional<JoinAbort> news = join.diagnose()) abort(identity, *news);
      }
      if (!pending.awaited) continue;
      if (const std::optional<Error> timeout = join.check_clock(now)) fail_early(pending, *timeout);
    }
  }
}

}  // namespace sharp
