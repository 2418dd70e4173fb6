#include "mpi/buffer_vote.hpp"

#include "mpi/blocking.hpp"

namespace sharp::mpi {
namespace {

// The result has the maximum of each byte.
struct Ballot {
  Outcome outcome = Outcome::taken;
  bool has_seen_long = false;
};

Ballot cast(Ballot ballot, Function function, const Communicator& communicator,
            Interposer& interposer) {
  Endpoint& endpoint = interposer.endpoint();
  client::Completion completion;
  const fi_addr_t group = communicator.group.address();
  const sharp_call vote{group,         FI_ALLREDUCE,        FI_UINT8, FI_MAX, 0, &ballot, &ballot,
                        sizeof ballot, completion.context()};
  if (const int posted = endpoint.ops().run(endpoint.ep(), &vote); posted != 0) {
    await(function, posted, completion, communicator, endpoint);
  }
  interposer.note(function, Note::voted);
  return ballot;
}

Outcome judge_own_buffers(const PreparedCall& prepared, DeviceMemory possible) {
  if (possible == DeviceMemory::any && !prepared.is_in_host_memory()) return Outcome::device_memory;
  // In a long gather or scatter, the part of one rank may be short by itself.
  const bool is_long =
      prepared.has_long_device_buffer() ||
      (prepared.has_device_buffer() && prepared.longest_buffer().value_or(0) > kLongestShortBuffer);
  if (possible != DeviceMemory::none && is_long) return Outcome::long_device_buffer;
  return prepared.is_too_long_to_pack() ? Outcome::too_long_to_pack : Outcome::taken;
}

}  // namespace

bool may_need_vote(const PreparedCall& prepared, const Communicator& communicator) {
  if (prepared.may_be_too_long_to_pack()) return true;
  switch (communicator.device_memory) {
    case DeviceMemory::none: return false;
    case DeviceMemory::cuda:
      return prepared.longest_buffer().value_or(SIZE_MAX) > kLongestShortBuffer;
    default: return prepared.function().kind != Kind::barrier;
  }
}

[[gnu::noinline]] Outcome agree_on_buffers(const PreparedCall& prepared, Communicator& communicator,
                                           Interposer& interposer) {
  const Function function = prepared.function();
  const DeviceMemory possible = communicator.device_memory;
  // A non-blocking call must not wait for a vote. It packs whatever it has.
  if (function.form == Form::nonblocking) {
    if (possible == DeviceMemory::none) return Outcome::taken;
    return possible == DeviceMemory::cuda ? Outcome::long_request : Outcome::device_memory;
  }
  Ballot ballot{judge_own_buffers(prepared, possible)};
  if (possible != DeviceMemory::cuda || function.form != Form::blocking ||
      prepared.longest_buffer()) {
    return cast(ballot, function, communicator, interposer).outcome;
  }

  VoteSchedule& schedule = communicator.vote_schedules[index(function.kind)];
  schedule.has_seen_long |= ballot.outcome == Outcome::long_device_buffer;
  if (!schedule.count_call()) return Outcome::taken;
  ballot.has_seen_long = schedule.has_seen_long;
  ballot = cast(ballot, function, communicator, interposer);
  schedule.is_always_due = ballot.has_seen_long;
  return ballot.outcome;
}

}  // namespace sharp::mpi
