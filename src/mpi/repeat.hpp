#pragma once

#include <optional>

#include "mpi/interposer.hpp"
#include "mpi/offer.hpp"

namespace sharp::mpi {

// The short path: runs a call that is one of its communicator's Habits, and gives MPI's return
// code. Gives nothing for any other, and then sets `known` if it has found the communicator.
[[gnu::always_inline]] inline std::optional<int> repeat(const Call& call,
                                                        Communicator*& known) noexcept {
  Interposer* interposer = Interposer::serving();
  if (interposer == nullptr) return std::nullopt;
  try {
    known = interposer->communicators().find_known(call.comm);
    if (known == nullptr || !known->group.habits) return std::nullopt;
    sharp_call* translation = known->group.habits->translate(call);
    if (translation == nullptr) return std::nullopt;
    interposer->endpoint().run(call.kind, *translation, known->progress());
  } catch (...) {
    return report_current(call.comm);
  }
  interposer->count(call.kind, Outcome::taken);
  return MPI_SUCCESS;
}

}  // namespace sharp::mpi
