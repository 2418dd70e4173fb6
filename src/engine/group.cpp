#include "engine/group.hpp"

#include <new>
#include <utility>

#include "engine/exec/fast_path.hpp"

namespace sharp {

void Group::open(Membership membership, Span record) {
  record_ = std::move(record);
  channel_.open(membership.identity, membership.routes, membership.short_below);
  lanes_ = membership.lanes;
  is_on_shm_ = lanes_.local == LaneKind::shm && lanes_.remote == LaneKind::shm;
  join_rounds_ = membership.rounds;
  plans_ = std::move(membership.plans);
  if (failure_) tell_neighbours();
}

bool Group::sprint(const Request& request, Patience patience) {
  if (request.bytes() > Sprint::kLongest || !is_on_shm_ || head_ != nullptr || failure_ ||
      !channel_.can_sprint()) {
    return false;
  }
  const PlanCache::Entry& entry = plans_->find(request);
  if (!entry.one_round) return false;

  channel_.begin(request, sequence_, entry.algorithm->name);
  Sprint sprint(channel_, *entry.one_round, request);
  const bool has_sent = sprint.send(patience.polls);
  services_->history.add(id(), sequence_, request);
  if (!has_sent || !sprint.finish(patience, *services_->platform)) {
    sends_made_ = sprint.sends_made();
    services_->history.drop_last();
    return false;
  }
  submitted_ = ++sequence_;
  return true;
}

void Group::submit(const Request& request, void* context, bool reports_success) {
  Operation& operation = services_->operations.take();
  operation.request = request;
  operation.context = context;
  operation.reports_success = reports_success;
  operation.next = nullptr;
  if (channel_.tracer().is_on()) [[unlikely]] {
    begin_record(operation);
  }
  ++submitted_;
  (head_ == nullptr ? head_ : tail_->next) = &operation;
  tail_ = &operation;
  ++services_->in_flight;
}

[[gnu::noinline]] void Group::begin_record(Operation& operation) {
  Tracer& tracer = channel_.tracer();
  const Request& request = operation.request;
  const TextId stack = tracer.caller();
  const TextId algorithm = tracer.label(plans_->choose(request).name);
  operation.record = tracer.begin(SHARP_TRACE_COLLECTIVE, tracer.now(), [&](Record& record) {
    record.text = algorithm;
    record.as.collective = {
        .group = channel_.identity(),
        .sequence = submitted_,
        .count = request.count,
        .bytes = request.bytes(),
        .rank = plans_->rank(),
        .size = plans_->shape().size(),
        .root = has_root(request.collective) ? request.root : SHARP_TRACE_NO_RANK,
        .awaited = SHARP_TRACE_NO_RANK,
        .stack = stack,
        .collective = code(request.collective),
        .datatype = code(request.type),
        .op = code(request.op)};
  });
}

bool Group::advance() {
  const std::uint32_t activity = channel_.activity();
  const std::uint64_t sequence = sequence_;
  while (head_ != nullptr && (is_doomed() ? fail_head() : run_head())) {
  }
  return channel_.activity() != activity || sequence_ != sequence;
}

// Both return whether the head has ended.
bool Group::run_head() {
  if (deferred_) [[unlikely]] {
    return false;
  }
  try {
    if (executor_ == nullptr) {
      const Request& request = head_->request;
      const PlanCache::Entry& entry = plans_->find(request);
      executor_ = &services_->executors.take();
      services_->history.add(id(), sequence_, request);
      channel_.begin(request, sequence_, entry.algorithm->name);
      executor_->begin(channel_, services_->scratch, request, entry.plan, plans_->transfer_size(),
                       services_->settings->streaming_threshold, std::exchange(sends_made_, 0));
    }
    if (executor_->run()) {
      finish_head(nullptr);
      return true;
    }
    if (const std::optional<Channel::Mismatch>& mismatch = channel_.mismatch()) [[unlikely]] {
      defer_mismatch(*mismatch);
    }
  } catch (const Error& error) {
    deferred_ = {error, services_->polled_time + PeerMonitor::kHearing};
  } catch (const std::bad_alloc&) {
    deferred_ = {services_->out_of_memory, services_->polled_time};
  }
  return false;
}

[[gnu::cold]] void Group::defer_mismatch(const Channel::Mismatch& mismatch) {
  deferred_ = {Error(Status::mismatch, "rank {} called it with other arguments: {}", mismatch.rank,
                     mismatch.difference),
               services_->polled_time + PeerMonitor::kHearing};
  diagnosis().ask(mismatch.rank);
}

[[gnu::cold]] bool Group::fail_head() {
  channel_.close();
  if (executor_ != nullptr) {
    if (!std::exchange(canceled_, true)) executor_->cancel();
    if (!executor_->drain()) return false;
  }
  // One who cancels is not surprised into exiting, and expects the completion at once.
  if (failure_->error.status() != Status::canceled && services_->control.is_flushing()) {
    return false;
  }
  // The text starts with the call of the rank that found the mismatch, which may be another call.
  const Error& cause = failure_->error;
  if (cause.status() == Status::mismatch &&
      !std::string_view(cause.what()).starts_with(describe_head())) {
    const Error error(cause.status(), "{} failed, because {}", describe_head(), cause.what());
    finish_head(&error);
  } else {
    finish_head(&cause);
  }
  return true;
}

void Group::finish_head(const Error* failure) {
  if (failure != nullptr || head_->reports_success) {
    services_->listener->on_finished(head_->context, failure);
  }
  Operation& operation = *std::exchange(head_, head_->next);
  operation.record.end(failure != nullptr ? failure->status() : Status::ok);
  services_->operations.give_back(operation);
  --services_->in_flight;
  if (executor_ != nullptr) services_->executors.give_back(*std::exchange(executor_, nullptr));
  diagnosis_.reset();
  ++sequence_;
}

StallDiagnosis& Group::diagnosis() {
  if (!diagnosis_) {
    diagnosis_ = std::make_unique<StallDiagnosis>(*services_, channel_, sequence_, head_->request);
  }
  return *diagnosis_;
}

void Group::tick(Time now) {
  if (deferred_ && !is_doomed()) {
    if (services_->polled_time >= deferred_->deadline) fail_here(deferred_->error);
    return;
  }
  if (executor_ == nullptr) return;
  const std::optional<Rank> first = executor_->first_awaited();
  if (head_->record && !is_doomed()) {
    head_->record->as.collective.awaited = first.value_or(SHARP_TRACE_NO_RANK);
  }

  // One that has failed is still watched, since its buffers may be in a transfer with a lost
  // member.
  if (watch_.observe(sequence_ << 32 | channel_.activity(), now, services_->polled_time)) {
    if (const auto verdict = diagnosis().pursue(*executor_)) fail_here(*verdict);
  } else {
    diagnosis_.reset();
  }
  if (is_doomed()) return;

  const auto timeout = watch_.check(
      *services_->platform, now, services_->settings->timeout, channel_.identity() + sequence_,
      [&] {
        std::string awaited = diagnosis_ ? diagnosis_->describe() : "";
        if (awaited.empty()) awaited = first ? fmt::format("rank {}", *first) : "its sends";
        return fmt::format("{} is still waiting for {}", describe_head(), awaited);
      },
      [&] { return describe_past(); });
  if (timeout) warn_and_fail(with_likely_cause(*timeout, *services_->platform, rank()));
}

void Group::deliver(Message& message) {
  if (Envelope::of(message).kind() != MessageKind::control) {
    channel_.deliver(message);
    return;
  }
  deliver_control(message);
  message.release();
}

// Until the group is open, its members and its identity are not known.
void Group::deliver_control(const Message& message) {
  const Envelope envelope = Envelope::of(message);
  if (is_open() &&
      (envelope.signature != channel_.identity() || !channel_.is_from_member(message))) {
    services_->closed_groups.answer(services_->control, message);
  } else if (const auto failure_message = read_control<FailureMessage>(message)) {
    fail_from(failure_message->first_failed, failure_message->why.error());
  } else if (const auto question = read_control<Question>(message)) {
    answer({message.from, envelope.signature, question->reply_to, rank()}, question->sequence);
  } else if (const auto reply = read_control<Answer>(message); reply && diagnosis_) {
    if (const auto mismatch = diagnosis_->hear(envelope.source(), *reply)) fail_here(*mismatch);
  }
}

void Group::answer(const ControlQueue::Address& asker, std::uint64_t sequence) {
  if (failure_ && failure_->covers(sequence)) {
    services_->control.send(asker, failure_->failure_message());
    return;
  }
  Answer reply{.sequence = sequence};
  if (sequence < sequence_) {
    reply.state = CollectiveState::finished;
    if (const auto call = services_->history.find(id(), sequence)) reply.set_arguments(*call);
  } else if (sequence < submitted_) {
    const Operation* operation = head_;
    for (std::uint64_t ahead = sequence_; ahead < sequence; ++ahead) operation = operation->next;
    reply.state = CollectiveState::present;
    reply.set_arguments(operation->request);
    const Culprit culprit = diagnosis_ ? diagnosis_->culprit() : Culprit{};
    reply.culprit = culprit.rank;
    reply.culprit_state = culprit.state;
  }
  services_->control.send(asker, reply);
}

void Group::detach_borrowed() {
  channel_.detach_parcels();
  if (executor_ != nullptr) executor_->detach_borrowed();
}

bool Group::cancel(const void* context) {
  std::uint64_t sequence = sequence_;
  for (const Operation* operation = head_; operation != nullptr; operation = operation->next) {
    if (operation->context == context) {
      fail_from(sequence, Error(Status::canceled, "rank {} canceled collective {} ({})", rank(),
                                sequence, operation->request.describe()));
      return true;
    }
    ++sequence;
  }
  return false;
}

[[gnu::cold]] void Group::fail_here(const Error& cause) {
  if (is_doomed()) return;
  warn_and_fail(Error(cause.status(), "{} failed: {}", describe_head(),
                      with_likely_cause(cause, *services_->platform, rank()).what()));
}

void Group::warn_and_fail(const Error& error) {
  services_->platform->warn_of(
      fmt::format("{} in group {}", describe(error.status()), channel_.identity()),
      error.what() + describe_past());
  fail_from(sequence_, error);
}

void Group::fail_from(std::uint64_t sequence, const Error& error) {
  if (failure_ && failure_->covers(sequence)) return;
  failure_ = std::make_unique<GroupFailure>(GroupFailure{sequence, error});
  if (is_open()) tell_neighbours();
}

// Each member passes the news on once, so it reaches all in a logarithmic number of hops. These
// are the members to which the join has made connections. One that it misses will ask.
void Group::tell_neighbours() {
  const FailureMessage failure_message = failure_->failure_message();
  const Rank size = plans_->shape().size();
  for (Rank distance = 1; distance < size; distance *= 2) {
    services_->control.send(channel_.control_address((rank() + size - distance) % size),
                            failure_message);
  }
}

std::string Group::describe_head() const {
  return fmt::format("collective {} ({}) on rank {} of {}", sequence_, head_->request.describe(),
                     rank(), plans_->shape().size());
}

std::string Group::describe_past() const {
  return services_->history.describe(id(), sequence_, channel_.tracer());
}

}  // namespace sharp
