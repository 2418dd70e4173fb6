#pragma once

#include "mpi/call.hpp"
#include "mpi/offload.hpp"

// The ways into a collective. Each is offloaded if it can be, and otherwise goes to MPI unchanged.
namespace sharp::mpi {

// The MPI_ form, when it is not cached. A PMPI tool gets the call first.
int call_uncached(Function function, const Arguments& arguments, Communicator* known) noexcept;
// The PMPI_ form.
int call_profiled(Function function, const Arguments& arguments) noexcept;

// Passes a call to a PMPI tool, and counts it if the tool keeps it.
int pass_to_tool(Function function, const PassOn& pass_on) noexcept;

constexpr bool is_cached_inline(Function function) {
  return function.form == Form::blocking && index(function.kind) < kOffloadedKinds;
}

// The MPI_ form.
template <Function Which, class... Words>
[[gnu::always_inline]] inline int call_collective(Words... words) {
  static_assert(sizeof...(Words) == Which.arity());
  const auto uncached = [&](Communicator* known) __attribute__((always_inline)) {
    return call_uncached(Which, {words...}, known);
  };
  if constexpr (is_cached_inline(Which)) {
    return run_cached_or(Call(Which, {words...}), uncached);
  } else {
    return uncached(nullptr);
  }
}

}  // namespace sharp::mpi
