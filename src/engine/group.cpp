#include "engine/group.hpp"

#include <new>
#include <utility>

namespace sharp {

void Group::open(Membership membership, Span record) {
  record_ = std::move(record);
  channel_.open(membership.identity, membership.plans->rank(), membership.routes);
  identity_ = membership.identity;
  lanes_ = membership.lanes;
  neighbours_ = std::move(membership.neighbours);
  plans_ = std::move(membership.plans);
  if (failure_) tell_neighbours();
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
        .group = identity_,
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
  while (head_ != nullptr) {
    const bool doomed = failure_ && sequence_ >= failure_->first_failed;
    if (!(doomed ? fail_head() : run_head())) break;
  }
  return channel_.activity() != activity || sequence_ != sequence;
}

// Both return whether there is more to do at once.
bool Group::run_head() {
  try {
    if (executor_ == nullptr) {
      const Request& request = head_->request;
      const PlanBook::Entry& entry = plans_->find(request);
      executor_ = &services_->executors.take();
      services_->history.add(id_, sequence_, request);
      channel_.begin(request.digest(identity_), sequence_, request.collective,
                     entry.algorithm->name);
      executor_->begin(channel_, services_->scratch, request, entry.plan, plans_->transfer_size());
    }
    if (executor_->run()) {
      finish_head(nullptr);
    } else if (const std::optional<Rank> dissenter = channel_.dissenter()) [[unlikely]] {
      fail_here(Status::mismatch,
                fmt::format("rank {} called it with other arguments", *dissenter));
    } else {
      return false;
    }
  } catch (const Error& error) {
    fail_here(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    fail_here(Status::no_memory, describe(Status::no_memory));
  }
  return true;
}

[[gnu::cold]] bool Group::fail_head() {
  channel_.close();
  if (executor_ != nullptr) {
    if (!std::exchange(canceled_, true)) executor_->cancel();
    if (!executor_->drain()) return false;
  }
  finish_head(&failure_->error);
  return true;
}

void Group::finish_head(const Error* failure) {
  Operation& operation = *std::exchange(head_, head_->next);
  operation.record.end(failure != nullptr ? failure->status() : Status::ok);
  if (failure != nullptr || operation.reports_success) {
    services_->listener->on_finished(operation.context, failure);
  }
  services_->operations.give_back(operation);
  --services_->in_flight;
  if (executor_ != nullptr) services_->executors.give_back(*std::exchange(executor_, nullptr));
  ++sequence_;
}

void Group::tick(Time now) {
  if (executor_ == nullptr || canceled_) return;
  const std::optional<Rank> awaited = executor_->awaited();
  if (head_->record) head_->record->as.collective.awaited = awaited.value_or(SHARP_TRACE_NO_RANK);

  const std::uint64_t activity = sequence_ << 32 | channel_.activity();
  const auto timeout = watch_.check(
      *services_->platform, now, services_->settings->timeout, activity,
      [&] {
        return fmt::format("{} is still waiting for {}", describe_head(),
                           awaited ? fmt::format("rank {}", *awaited) : "its sends to be taken");
      },
      [&] { return describe_past(); });
  if (timeout) {
    services_->platform->warn(timeout->what() + describe_past());
    fail_from(sequence_, *timeout);
  }
}

void Group::deliver(Message& message) {
  const Envelope envelope = Envelope::of(message);
  if (envelope.kind() != MessageKind::control) {
    channel_.deliver(message);
    return;
  }
  const bool is_notice =
      message.size == sizeof(FailureNotice) && (!is_open() || envelope.signature == identity_);
  const auto notice = is_notice ? load<FailureNotice>(message.payload().data()) : FailureNotice{};
  message.release();
  if (notice.status < 0) {
    fail_from(notice.first_failed,
              Error(static_cast<Status>(notice.status), "{}", notice.reason.text()));
  }
}

void Group::detach_borrowed() {
  channel_.detach_parcels();
  if (executor_ != nullptr) executor_->detach_borrowed();
}

void Group::abandon(const Error& reason) {
  fail_from(sequence_, reason);
}

[[gnu::cold]] void Group::fail_here(Status status, std::string_view what) {
  const Error error(status, "{} failed: {}", describe_head(), what);
  services_->platform->warn(error.what() + describe_past());
  fail_from(sequence_, error);
}

void Group::fail_from(std::uint64_t sequence, const Error& error) {
  if (failure_ && failure_->first_failed <= sequence) return;
  failure_ = std::make_unique<Failure>(Failure{sequence, error});
  tell_neighbours();
}

// Each member passes the news on once, so it reaches all in a logarithmic number of hops.
void Group::tell_neighbours() {
  const FailureNotice notice{failure_->first_failed,
                             static_cast<std::int64_t>(failure_->error.status()),
                             Reason(failure_->error.what())};
  for (const Channel::Route& neighbour : neighbours_) {
    const Envelope envelope{identity_, neighbour.group,
                            Envelope::route(plans_->rank(), 0, MessageKind::control)};
    services_->notices.send(*neighbour.link, envelope, notice);
  }
}

std::string Group::describe_head() const {
  return fmt::format("collective {} ({}) on rank {} of {}", sequence_, head_->request.describe(),
                     plans_->rank(), plans_->shape().size());
}

std::string Group::describe_past() const {
  return services_->history.describe(id_, sequence_, channel_.tracer());
}

}  // namespace sharp
