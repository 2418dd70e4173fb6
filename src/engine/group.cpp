#include "engine/group.hpp"

#include <utility>

namespace sharp {

Group::~Group() {
  if (executor_ != nullptr && !is_executor_canceled_) executor_->cancel();
  context_->closed_groups.remember(id(), std::move(failure_));
}

void Group::open(Membership membership, Span record) {
  record_ = std::move(record);
  channel_.routes.open(membership.identity, membership.routes, membership.short_below);
  channel_.matcher.drop_strangers();
  lanes_ = membership.lanes;
  needs_progress_ =
      capabilities_of(lanes_.local).needs_progress || capabilities_of(lanes_.remote).needs_progress;
  join_rounds_ = membership.rounds;
  plans_ = std::move(membership.plans);
  if (failure_) tell_neighbours();
}

// A traced collective is queued first, since its record belongs to its Operation.
bool Group::try_at_once(const Request& request) {
  if (head_ != nullptr || failure_ || !request.call->is_short || channel_.log.tracer().is_on())
    return false;
  context_->operations.reserve_one();  // Once it has sent anything, submit() must not fail.
  Executor& executor = context_->executors.next();
  try {
    start(executor, request);
    if (executor.run()) [[likely]] {
      submitted_ = ++sequence_;
      return true;
    }
  } catch (const std::exception&) {
    defer_current_exception();
  }
  executor_ = &context_->executors.take();
  return false;
}

void Group::start(Executor& executor, const Request& request) {
  const PreparedCollective& call = *request.call;
  context_->history.add(id(), sequence_, call);
  channel_.matcher.begin(call.signature.with_sequence(sequence_));
  if (channel_.log.follow_tracer()) [[unlikely]] {
    channel_.log.begin(call.collective, sequence_, call.chosen->algorithm->name);
  }
  executor.begin(channel_, context_->scratch, request);
}

void Group::submit(const Request& request, void* context, bool reports_success) {
  Operation& operation = context_->operations.take();
  operation.call = *request.call;
  operation.request = {&operation.call, request.input, request.output, request.is_in_place};
  if (head_ == nullptr && executor_ != nullptr) executor_->move_to(operation.request);
  operation.context = context;
  operation.reports_success = reports_success;
  operation.next = nullptr;
  if (channel_.log.tracer().is_on()) [[unlikely]] {
    begin_record(operation);
  }
  ++submitted_;
  (head_ == nullptr ? head_ : tail_->next) = &operation;
  tail_ = &operation;
  ++context_->in_flight;
}

[[gnu::noinline]] void Group::begin_record(Operation& operation) {
  Tracer& tracer = channel_.log.tracer();
  const PreparedCollective& call = operation.call;
  const TextId stack = tracer.caller();
  const TextId algorithm = tracer.label(call.chosen->algorithm->name);
  operation.record = tracer.begin(SHARP_TRACE_COLLECTIVE, tracer.now(), [&](Record& record) {
    record.text = algorithm;
    record.as.collective = {.group = channel_.routes.identity(),
                            .sequence = submitted_,
                            .count = call.count,
                            .bytes = call.bytes(),
                            .rank = plans_->rank(),
                            .size = plans_->shape().size(),
                            .root = has_root(call.collective) ? call.root : SHARP_TRACE_NO_RANK,
                            .awaited = SHARP_TRACE_NO_RANK,
                            .stack = stack,
                            .collective = code(call.collective),
                            .datatype = code(call.type),
                            .op = code(call.op)};
  });
}

bool Group::advance() {
  const std::uint32_t activity = channel_.log.activity();
  const std::uint64_t sequence = sequence_;
  while (head_ != nullptr && (head_has_failed() ? fail_head() : run_head(true))) {
  }
  return channel_.log.activity() != activity || sequence_ != sequence;
}

bool Group::test(std::uint64_t sequence) {
  return sequence == sequence_ && !head_has_failed() && run_head(false);
}

bool Group::run_head(bool may_report) {
  if (deferred_) [[unlikely]] {
    return false;
  }
  try {
    if (executor_ == nullptr) {
      executor_ = &context_->executors.take();
      start(*executor_, head_->request);
    }
    if (executor_->run()) {
      if (may_report && head_->reports_success) {
        context_->listener->on_finished(head_->context, nullptr);
      }
      finish_head(Status::ok);
      return true;
    }
    if (const std::optional<Mismatch>& mismatch = channel_.matcher.mismatch()) [[unlikely]] {
      defer_mismatch(*mismatch);
    }
  } catch (const std::exception&) {
    defer_current_exception();
  }
  return false;
}

void Group::finish_head(Status status) {
  Operation& operation = *std::exchange(head_, head_->next);
  operation.record.end(status);
  context_->operations.give_back(operation);
  --context_->in_flight;
  if (executor_ != nullptr) context_->executors.give_back(*std::exchange(executor_, nullptr));
  diagnosis_.reset();
  ++sequence_;
}

Link* Group::awaited_link(std::uint64_t sequence) const {
  if (sequence != sequence_ || executor_ == nullptr || !head_->call.is_short) return nullptr;
  const std::optional<Rank> rank = executor_->first_awaited();
  return rank ? channel_.routes[*rank].link : nullptr;
}

void Group::deliver(Message& message) {
  if (Envelope::of(message).kind() != MessageKind::control)
    return channel_.matcher.deliver(message);
  deliver_control(message);
  message.release();
}

void Group::detach_borrowed() {
  channel_.matcher.detach();
  if (executor_ != nullptr) executor_->detach_borrowed();
}

}  // namespace sharp
