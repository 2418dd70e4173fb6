#include "engine/group.hpp"

#include <new>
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

void Group::submit(const Request& request, void* context, bool reports_success) {
  Operation& operation = context_->operations.take();
  operation.request = request;
  operation.context = context;
  operation.reports_success = reports_success;
  operation.next = nullptr;
  if (channel_.log.is_on()) [[unlikely]] {
    begin_record(operation);
  }
  ++submitted_;
  (head_ == nullptr ? head_ : tail_->next) = &operation;
  tail_ = &operation;
  ++context_->in_flight;
}

void Group::copy_last_call() {
  tail_->copy = *tail_->request.call;
  tail_->request.call = &tail_->copy;
}

[[gnu::noinline]] void Group::begin_record(Operation& operation) {
  Tracer& tracer = channel_.log.tracer();
  const PreparedCollective& call = *operation.request.call;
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
      const PreparedCollective& call = *head_->request.call;
      executor_ = &context_->executors.take();
      context_->history.add(id(), sequence_, call);
      channel_.matcher.begin(call.signature.with_sequence(sequence_));
      channel_.log.begin(call.collective, sequence_, call.chosen->algorithm->name);
      executor_->begin(channel_, context_->scratch, head_->request);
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
  } catch (const Error& error) {
    defer(error, PeerMonitor::kWaitForCause);
  } catch (const std::bad_alloc&) {
    defer(context_->out_of_memory, {});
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
  if (sequence != sequence_ || executor_ == nullptr || !head_->request.call->is_short)
    return nullptr;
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
