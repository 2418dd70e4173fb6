#include "engine/group.hpp"

#include <utility>

namespace sharp {

Group::~Group() {
  if (executor_ != nullptr && !is_executor_canceled_) executor_->cancel();
  // A subgroup that could not be opened can be made again.
  if (is_subgroup(id()) && !is_open()) return;
  context_->closed_groups.remember(id(), identity(), std::move(failure_));
}

void Group::open(Membership membership, Span record) {
  channel_.routes.open(membership.identity, membership.routes, membership.short_below);
  channel_.matcher.drop_non_members();
  join_rounds_ = membership.rounds;
  job_key_ = membership.job_key;
  use(membership.lanes, std::move(membership.plans), std::move(record));
  if (failure_) tell_neighbours();
}

void Group::open_within(const Group& parent, std::span<const std::size_t> ranks,
                        std::uint64_t identity, LaneChoice lanes,
                        std::shared_ptr<const PlanCache> plans, Span record) noexcept {
  channel_.routes.open_within(parent.channel_.routes, ranks, identity);
  job_key_ = parent.job_key_;
  use(lanes, std::move(plans), std::move(record));
  if (record_) record_job_ranks();
}

void Group::use(LaneChoice lanes, std::shared_ptr<const PlanCache> plans, Span record) noexcept {
  record_ = std::move(record);
  lanes_ = lanes;
  needs_progress_ =
      capabilities_of(lanes.local).needs_progress || capabilities_of(lanes.remote).needs_progress;
  plans_ = std::move(plans);
}

[[gnu::noinline]] Offload* Group::offload_for(const PreparedCollective& call) const {
  if (!plans_->may_offload(call)) return nullptr;
  if (!offload_) {
    offload_ = std::make_unique<Offload>(*context_->aggregators, channel_, *plans_, job_key_,
                                         sequence_, capabilities_of(lanes_.remote).polls_device);
  }
  return offload_.get();
}

bool Group::run_inline(const Request& request, void* context, Waiter* waiter) {
  // Both are reserved now, since queueing must not fail after the first send.
  context_->operations.next().context = context;
  Executor& executor = context_->executors.next();
  const bool is_traced = trace_transfers(*request.call);
  if (is_traced) [[unlikely]] {
    begin_record(context_->operations.next().record, *request.call);
  }

  context_->running_inline = this;
  try {
    start(*request.call);
    // After false, this group may be gone: see Waiter.
    if (request.call->runs_straight && !is_traced) [[likely]] {
      if (!executor.run_straight(channel_, request, waiter)) return false;
    } else {
      executor.begin(channel_, context_->scratch, request);
      if (!executor.run(waiter)) return false;
      if (is_traced) end_record(context_->operations.next().record, *request.call);
    }
  } catch (const std::exception&) {
    defer_current_exception();
    return false;
  }
  context_->running_inline = nullptr;
  submitted_ = ++sequence_;
  return true;
}

bool Group::trace_transfers(const PreparedCollective& call) {
  if (!channel_.log.follow_tracer()) return false;
  channel_.log.begin(call.collective, sequence_, call.chosen->algorithm->name);
  return true;
}

void Group::start(const PreparedCollective& call) {
  context_->history.add(id(), sequence_, call, call.signature);
  channel_.matcher.begin(call.signature.with_sequence(sequence_));
}

void Group::submit(const Request& request, void* context, bool reports_success) {
  Operation& operation = context_->operations.take();
  operation.call = *request.call;
  operation.request = {&operation.call, request.input, request.output, request.is_in_place};
  operation.context = context;
  operation.reports_success = reports_success;
  operation.next = nullptr;
  if (std::exchange(context_->running_inline, nullptr) != nullptr) {
    executor_ = &context_->executors.take();
    executor_->move_to(operation.request);
  } else if (channel_.log.tracer().is_on()) [[unlikely]] {
    begin_record(operation.record, operation.call);
  }
  ++submitted_;
  (head_ == nullptr ? head_ : tail_->next) = &operation;
  tail_ = &operation;
  ++context_->in_flight;
}

[[gnu::noinline]] void Group::begin_record(Span& span, const PreparedCollective& call) {
  Tracer& tracer = channel_.log.tracer();
  const TextId stack = tracer.caller();
  const TextId algorithm = tracer.label(call.chosen->algorithm->name);
  span = tracer.begin(SHARP_TRACE_COLLECTIVE, tracer.now(), [&](Record& record) {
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
                            .op = code(call.op),
                            .no_wait = code(call.no_wait)};
  });
}

void Group::end_record(Span& span, const PreparedCollective& call) {
  // Next to nothing follows the last transfer of such a call, whose record has just ended.
  const bool is_brief = call.runs_straight && call.section_size <= kShortLimit &&
                        !call.chosen->short_plan->is_one_way;
  is_brief ? span.end_at_last_reading() : span.end(Status::ok);
}

bool Group::advance() {
  const std::uint32_t activity = channel_.log.activity();
  const std::uint64_t sequence = sequence_;
  while (head_ != nullptr && (head_has_failed() ? fail_head() : run_head())) {
  }
  return channel_.log.activity() != activity || sequence_ != sequence;
}

bool Group::run_head() {
  if (deferred_) [[unlikely]] {
    return false;
  }
  try {
    if (executor_ == nullptr) {
      executor_ = &context_->executors.take();
      trace_transfers(head_->call);
      start(head_->call);
      executor_->begin(channel_, context_->scratch, head_->request);
    }
    if (executor_->run()) {
      if (head_->reports_success) context_->listener->on_finished(head_->context, nullptr);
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

bool Group::is_addressee(const Message& message) const {
  if (!is_subgroup(id())) return true;
  const Envelope envelope = Envelope::of(message);
  return envelope.kind() == MessageKind::control ? envelope.signature == identity()
                                                 : channel_.routes.is_from_member(message);
}

void Group::deliver(Message& message) {
  if (Envelope::of(message).kind() != MessageKind::control) {
    return channel_.matcher.deliver(message);
  }
  deliver_control(message);
  message.release();
}

void Group::detach_borrowed() {
  channel_.matcher.detach();
  if (executor_ != nullptr) executor_->detach_borrowed();
}

}  // namespace sharp
