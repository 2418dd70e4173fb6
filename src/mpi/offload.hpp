#pragma once

#include <optional>

#include "mpi/blocking.hpp"
#include "mpi/interposer.hpp"
#include "mpi/lifetimes.hpp"

namespace sharp::mpi {

// Runs the call on the provider, or else through `hand_back`, and returns MPI's code. For a correct
// program, that choice is the same on all ranks. `known` is the call's communicator, or null.
int offload_or(const Call& call, Communicator* known, const PassOn& hand_back) noexcept;

// Runs a blocking call that repeats the latest of its kind on its communicator. For any other it
// gives nothing, and sets `known` if it has found the communicator.
[[gnu::always_inline]] inline std::optional<int> try_cached(const Call& call,
                                                            Communicator*& known) noexcept {
  Interposer* interposer = Interposer::serving();
  if (interposer == nullptr) return std::nullopt;
  try {
    known = interposer->communicators().find_known(call.comm);
    PreparedCall* latest = known != nullptr ? known->group.cached.latest(call.function) : nullptr;
    const void* input = nullptr;
    void* output = nullptr;
    if (latest == nullptr || !latest->matches_directly(call, input, output)) return std::nullopt;
    client::Completion completion;
    if (const int posted = latest->post(input, output, completion.context()); posted != 0) {
      if (posted == -FI_EADDRINUSE) return std::nullopt;
      await(call.function, posted, completion, *known, interposer->endpoint());
    }
    if (info(call.function.kind).reduces()) latest->check_op();
  } catch (...) {
    return report_current(call.comm);
  }
  return MPI_SUCCESS;
}

}  // namespace sharp::mpi
