#pragma once

#include "mpi/blocking.hpp"
#include "mpi/interposer.hpp"
#include "mpi/lifetimes.hpp"

namespace sharp::mpi {

// Runs the call on the provider, or else through `hand_back`, and returns MPI's code. For a correct
// program, that choice is the same on all ranks. `known` is the call's communicator, or null.
int offload_or(const Call& call, Communicator* known, const PassOn& hand_back) noexcept;

// Runs a blocking call that repeats the latest of its kind on its communicator. For any other it
// returns `otherwise(known)`, where `known` is the communicator if it has found that, or else null.
[[gnu::always_inline]] inline int run_cached_or(const Call& call, auto otherwise) noexcept {
  Interposer* interposer = Interposer::serving();
  Communicator* known = nullptr;
  try {
    if (interposer != nullptr) known = interposer->communicators().find_known(call.comm);
    PreparedCall* latest = known != nullptr ? known->group.cached.latest(call.function) : nullptr;
    const void* input = nullptr;
    void* output = nullptr;
    if (latest != nullptr && latest->matches_directly(call, input, output)) [[likely]] {
      client::Completion completion;
      const int posted = latest->post(input, output, completion.context());
      if (posted != -FI_EADDRINUSE) [[likely]] {
        if (posted != 0) await(call.function, posted, completion, *known, interposer->endpoint());
        if (info(call.function.kind).reduces()) latest->check_op();
        return MPI_SUCCESS;
      }
    }
  } catch (...) {
    return report_current(call.comm);
  }
  return otherwise(known);
}

}  // namespace sharp::mpi
