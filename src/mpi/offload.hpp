#pragma once

#include <optional>

#include "mpi/interposer.hpp"

namespace sharp::mpi {

// Runs the call on the provider and gives MPI's return code, or gives nothing if MPI is to run it.
// For a correct program, that choice is the same on all ranks.
// `known` is the call's communicator, or null.
std::optional<int> try_offload(const Call& call, Communicator* known) noexcept;

// The same for a call that matches its communicator's CachedCall. For any other it gives nothing,
// and sets `known` if it has found the communicator.
[[gnu::always_inline]] inline std::optional<int> try_cached(const Call& call,
                                                            Communicator*& known) noexcept {
  Interposer* interposer = Interposer::serving();
  if (interposer == nullptr) return std::nullopt;
  try {
    known = interposer->communicators().find_known(call.comm);
    if (known == nullptr || !known->group.cached) return std::nullopt;
    const CachedCall& cached = (*known->group.cached)[index(call.kind)];
    const void* input = nullptr;
    void* output = nullptr;
    if (!cached.matches(call, input, output) ||
        !interposer->endpoint().run(call.kind, *cached.prepared, input, output, *known)) {
      return std::nullopt;
    }
  } catch (...) {
    return report_current(call.comm);
  }
  interposer->count(call.kind, Outcome::taken);
  return MPI_SUCCESS;
}

// For the report: a call that went to a PMPI tool, which did not pass it on.
void count_call_of_tool(Collective kind) noexcept;

}  // namespace sharp::mpi
