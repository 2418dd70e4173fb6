// How a group notices that its head is stuck, how it fails, and what it tells the other members.

#include <new>
#include <utility>

#include "engine/fault/job_ranks.hpp"
#include "engine/fault/reach.hpp"
#include "engine/group.hpp"
#include "engine/proto/neighbours.hpp"

namespace sharp {

void Group::tick(Time now) {
  if (deferred_ && !head_has_failed()) {
    if (faults().polled_time >= deferred_->deadline) fail_here(deferred_->error);
    return;
  }
  if (executor_ == nullptr) return;
  if (offload_) offload_->tick();
  if (head_->record && !head_has_failed()) {
    head_->record->as.collective.awaited = executor_->first_awaited().value_or(SHARP_TRACE_NO_RANK);
  }

  // A head that has failed is still watched. Its buffers may be in a transfer with a member that is
  // lost, which the diagnosis then aborts.
  if (watch_.observe(sequence_ << 32 | channel_.log.activity(), now, faults().polled_time)) {
    if (const auto failure = diagnosis().check(executor_->awaited())) fail_here(*failure);
  } else {
    diagnosis_.reset();
  }
  if (head_has_failed()) return;

  const auto timeout = watch_.check(
      *faults().platform, now, faults().timeout, channel_.routes.identity() + sequence_,
      [&] { return describe_wait(); }, [&] { return describe_past(); },
      [&](std::string_view cause, std::string_view text) { warn(cause, text); });
  if (timeout) warn_and_fail(with_likely_cause(*timeout, *faults().platform, rank()));
}

std::string Group::diagnose(bool times_out) {
  const std::string text = head_has_failed() ? failure_->error.what() : describe_wait();
  if (times_out && !head_has_failed()) {
    warn_and_fail(with_likely_cause(Error(Status::timed_out, "timed out: {}", text),
                                    *faults().platform, rank()));
  }
  return with_job_ranks(text, channel_.routes);
}

void Group::number_members(std::span<const std::size_t> job_ranks) {
  for (Rank member = 0; member < size(); ++member) {
    channel_.routes.job_rank(member) = static_cast<Rank>(job_ranks[member]);
  }
  record_job_ranks();
}

void Group::record_job_ranks() noexcept {
  try {
    if (record_) {
      record_->text = channel_.log.tracer().list_of_ranks(list_job_ranks(channel_.routes));
    }
  } catch (const std::bad_alloc&) {
    record_->text = 0;
  }
}

StallDiagnosis& Group::diagnosis() {
  if (!diagnosis_) {
    diagnosis_ =
        std::make_unique<StallDiagnosis>(faults(), channel_.routes, sequence_, head_->call);
  }
  return *diagnosis_;
}

[[gnu::cold, gnu::noinline]] void Group::defer_current_exception() {
  try {
    throw;
  } catch (const Error& error) {
    deferred_ = {error, faults().polled_time + PeerMonitor::kWaitForCause};
  } catch (const std::bad_alloc&) {
    deferred_ = {context_->out_of_memory, faults().polled_time};
  } catch (const std::exception& error) {
    deferred_ = {Error(Status::io_error, "{}", error.what()), faults().polled_time};
  }
}

// The member's answer has its arguments, which the signature only hints at.
[[gnu::cold, gnu::noinline]] void Group::defer_mismatch(const Mismatch& mismatch) {
  deferred_ = {Error(Status::mismatch, "rank {} called it with other arguments: {}", mismatch.rank,
                     mismatch.difference),
               faults().polled_time + PeerMonitor::kWaitForCause};
  diagnosis().ask(mismatch.rank);
}

[[gnu::cold, gnu::noinline]] bool Group::fail_head() {
  channel_.matcher.close();
  if (executor_ != nullptr) {
    if (!std::exchange(is_executor_canceled_, true)) executor_->cancel();
    if (!executor_->drain()) return false;
  }
  // The error waits until the failure messages have left, since the application may exit on seeing
  // it. A cancellation does not wait.
  if (failure_->error.status() != Status::canceled && faults().control.is_flushing()) {
    return false;
  }
  // The text starts with the call of the rank that found the mismatch, which may be another call.
  const Error& cause = failure_->error;
  const bool is_of_other_call = cause.status() == Status::mismatch &&
                                !std::string_view(cause.what()).starts_with(describe_head());
  if (is_of_other_call || channel_.routes.job_rank(rank())) {
    const std::string start = is_of_other_call ? describe_head() + " failed, because " : "";
    const Error error(cause.status(), "{}", with_job_ranks(start + cause.what(), channel_.routes));
    context_->listener->on_finished(head_->context, &error);
  } else {
    context_->listener->on_finished(head_->context, &cause);
  }
  finish_head(cause.status());
  return true;
}

// Until the group is open, its members and its identity are not known.
void Group::deliver_control(const Message& message) {
  const Envelope envelope = Envelope::of(message);
  if (is_open() && (envelope.signature != channel_.routes.identity() ||
                    !channel_.routes.is_from_member(message))) {
    context_->closed_groups.answer(faults().control, message);
  } else if (const auto news = read_control<FailureMessage>(message)) {
    fail_from(news->first_failed, news->why.error());
  } else if (const auto question = read_control<Question>(message)) {
    answer({message.from, envelope.signature, question->reply_to, rank()}, envelope.source(),
           question->sequence);
  } else if (const auto reply = read_control<Answer>(message); reply && diagnosis_) {
    if (const auto mismatch = diagnosis_->on_answer(envelope.source(), *reply)) {
      fail_here(*mismatch);
    }
  }
}

void Group::answer(const ControlQueue::Address& asker, Rank from, std::uint64_t sequence) {
  if (failure_ && failure_->covers(sequence)) {
    faults().control.send(asker, failure_->to_wire());
    return;
  }
  Answer reply{.sequence = sequence};
  if (sequence < sequence_) {
    reply.state = CollectiveState::finished;
    if (const auto call = context_->history.find(id(), sequence)) reply.set_arguments(*call, from);
  } else if (sequence < submitted_) {
    const Operation* operation = head_;
    for (std::uint64_t ahead = sequence_; ahead < sequence; ++ahead) operation = operation->next;
    reply.state = CollectiveState::present;
    reply.set_arguments(operation->call, from);
    const Culprit culprit = diagnosis_ ? diagnosis_->culprit() : Culprit{};
    reply.culprit = culprit.rank;
    reply.culprit_state = culprit.state;
  }
  faults().control.send(asker, reply);
}

void Group::fail_join(const Error& reason) {
  channel_.matcher.close();
  abandon(reason);
}

bool Group::cancel(const void* context) {
  std::uint64_t sequence = sequence_;
  for (const Operation* operation = head_; operation != nullptr; operation = operation->next) {
    if (operation->context == context) {
      fail_from(sequence, Error(Status::canceled, "rank {} canceled collective {} ({})", rank(),
                                sequence, operation->call.describe()));
      return true;
    }
    ++sequence;
  }
  return false;
}

[[gnu::cold]] void Group::fail_here(const Error& cause) {
  if (head_has_failed()) return;
  warn_and_fail(Error(
      cause.status(), "{} failed: {}", describe_head(),
      with_likely_cause(with_reach(cause, faults(), channel_.routes), *faults().platform, rank())
          .what()));
}

void Group::warn(std::string_view cause, std::string_view text) const {
  faults().platform->warn_of(cause, with_job_ranks(text, channel_.routes));
}

void Group::warn_and_fail(const Error& error) {
  warn(fmt::format("{} in group {}", describe(error.status()), channel_.routes.identity()),
       error.what() + describe_past());
  fail_from(sequence_, error);
}

void Group::fail_from(std::uint64_t sequence, const Error& error) {
  if (failure_ && failure_->covers(sequence)) return;
  failure_ = std::make_unique<GroupFailure>(GroupFailure{sequence, error});
  if (is_open()) tell_neighbours();
}

// A member that this misses will ask.
void Group::tell_neighbours() {
  const FailureMessage news = failure_->to_wire();
  for_each_neighbour(rank(), size(), [&](Rank neighbour) {
    faults().control.send(channel_.routes.control_address(neighbour), news);
  });
}

std::string Group::describe_head() const {
  return fmt::format("collective {} ({}) on rank {} of {}", sequence_, head_->call.describe(),
                     rank(), plans_->shape().size());
}

std::string Group::describe_wait() const {
  std::string awaited = diagnosis_ ? diagnosis_->describe() : "";
  if (awaited.empty()) {
    const std::optional<Rank> first =
        executor_ != nullptr ? executor_->first_awaited() : std::nullopt;
    awaited = first ? fmt::format("rank {}", *first) : "its sends";
    if (const auto* aggregator = offload_ && !first ? offload_->awaited_aggregator() : nullptr) {
      awaited = "the aggregator at " + aggregator->name;
    }
  }
  return fmt::format("{} is still waiting for {}", describe_head(), awaited);
}

std::string Group::describe_past() const {
  return context_->history.describe(id(), sequence_, channel_.log.lanes());
}

}  // namespace sharp
