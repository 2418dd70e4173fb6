#include "mpi/offload.hpp"

#include <utility>

#include "base/immortal.hpp"
#include "mpi/buffer_vote.hpp"
#include "mpi/fault_tolerance.hpp"
#include "mpi/nonblocking.hpp"
#include "mpi/persistent.hpp"
#include "mpi/progress_hook.hpp"
#include "mpi/recording.hpp"
#include "mpi/request_times.hpp"

namespace sharp::mpi {
namespace {

Provider provider_of(Interposer& interposer) {
  return {&interposer.endpoint().ops(), interposer.endpoint().ep()};
}

// What follows from the function alone.
Outcome judge_function(const Call& call, const Interposer& interposer) {
  const Function function = call.function;
  if (index(function.kind) >= kOffloadedKinds) return Outcome::neighbourhood;
  if (!interposer.settings().collectives[index(function.kind)]) return Outcome::not_selected;
  if (function.form == Form::blocking) return Outcome::taken;
  if (!has_progress_hook()) return Outcome::no_progress_hook;
  // Only a rank that waits in the interposer learns that its communicator has been revoked.
  if (fault_tolerance().is_on()) return Outcome::fault_tolerance;
  if (is_bound_to_own_requests(function)) return Outcome::other_tool;
  return call.request != nullptr ? Outcome::taken : Outcome::invalid;
}

Outcome read_and_join(PreparedCall& prepared, const Call& call, Communicator& communicator,
                      Interposer& interposer) {
  const Outcome reading =
      prepared.read(call, communicator.rank, communicator.size, interposer.reductions());
  if (reading != Outcome::taken) return reading;
  if (communicator.state == Outcome::not_joined_yet) {
    interposer.ensure_group(communicator, prepared.common_size(),
                            call.function.form != Form::nonblocking);
    if (communicator.state != Outcome::taken) return communicator.state;
  }
  if (fault_tolerance().is_revoked(call.comm)) raise_fault(call.comm, FaultTolerance::kRevoked);
  if (may_need_vote(prepared, communicator)) prepared.mark_for_vote();
  return Outcome::taken;
}

Outcome read_and_run(const Call& call, Communicator& communicator, Interposer& interposer) {
  const Form form = call.function.form;
  bool is_cached = false;
  CallCache::Entry prepared = form == Form::persistent
                                  ? std::make_shared<PreparedCall>()
                                  : communicator.group.cached.take(call, is_cached);
  Outcome outcome =
      is_cached ? Outcome::taken : read_and_join(*prepared, call, communicator, interposer);
  if (outcome == Outcome::taken && prepared->is_marked_for_vote()) {
    outcome = agree_on_buffers(*prepared, communicator, interposer);
  }
  if (outcome != Outcome::taken) return outcome;
  if (!is_cached) {
    if (form == Form::persistent) {
      Group group = interposer.duplicate_group(communicator);
      outcome = prepared->prepare(provider_of(interposer), group.address());
      if (outcome != Outcome::taken) return outcome;
      make_persistent(std::move(prepared), std::move(group), call.comm, call.request);
      return outcome;
    }
    outcome = prepared->prepare(provider_of(interposer), communicator.group.address());
    if (outcome != Outcome::taken) return outcome;
  }

  interposer.note_staging(*prepared);
  if (form == Form::blocking) {
    run_blocking(*prepared, communicator, interposer.endpoint());
  } else {
    start_nonblocking(prepared, communicator, call.request);
  }
  if (interposer.may_cache_calls()) {
    communicator.group.cached.put(std::move(prepared));
    interposer.start_serving();
  }
  return Outcome::taken;
}

Outcome decide_and_run(const Call& call, Communicator* known, Interposer& interposer) {
  if (interposer.communicators().is_null(call.comm)) return Outcome::invalid;
  Communicator& communicator =
      known != nullptr ? *known : interposer.communicators().find(call.comm);
  Outcome outcome = communicator.state;
  if (outcome == Outcome::taken || outcome == Outcome::not_joined_yet) {
    outcome = judge_function(call, interposer);
    if (outcome == Outcome::taken) outcome = read_and_run(call, communicator, interposer);
  }
  if (communicator.strict_error) throw Failure(*communicator.strict_error);
  return outcome;
}

}  // namespace

int offload_or(const Call& call, Communicator* known, const PassOn& hand_back) noexcept try {
  auto& interposer = immortal<Interposer>();
  if (interposer.has_finished()) return hand_back();
  const CallCounter::Clock::time_point began = interposer.start_timing();
  const Function function = call.function;
  Outcome outcome = Outcome::taken;
  int code = MPI_SUCCESS;
  try {
    outcome = decide_and_run(call, known, interposer);
  } catch (...) {
    code = report_current(call.comm);
  }
  if (outcome != Outcome::taken) {
    RecordedCall recorded(function.name().c_str(), call.comm, CallClass::collective);
    code = recorded.returning(hand_back());
  }
  const bool has_request = function.form != Form::blocking && code == MPI_SUCCESS;
  if (has_request) note_collective_request(*call.request, call.comm);
  if (has_request && interposer.reports()) note_timed_request(*call.request, function);
  // A persistent request counts at each start.
  if (function.form != Form::persistent || !has_request) {
    interposer.count(function, outcome, began);
  } else if (outcome != Outcome::taken) {
    note_handed_back(*call.request, function, outcome);
  }
  return code;
} catch (...) {
  return report_current(call.comm);
}

}  // namespace sharp::mpi
