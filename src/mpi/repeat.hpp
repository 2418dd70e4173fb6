#pragma once

#include <optional>

#include "mpi/interposer.hpp"
#include "mpi/offer.hpp"

namespace sharp::mpi {

// The short path: runs a call that is one of its communicator's Habits, and gives MPI's return
// code. Gives nothing for any other.
[[gnu::always_inline]] inline std::optional<int> repeat(const Call& call) noexcept {
  Interposer* interposer = Interposer::serving();
  Communicator* communicator = interposer != nullptr ? interposer->find_recent(call.comm) : nullptr;
  if (communicator == nullptr || !communicator->group.habits) return std::nullopt;
  sharp_call* translation = communicator->group.habits->translate(call);
  if (translation == nullptr) return std::nullopt;
  try {
    interposer->endpoint().run(call.kind, *translation, communicator->progress());
  } catch (...) {
    return report_current(call.comm);
  }
  interposer->count(call.kind, Outcome::taken);
  return MPI_SUCCESS;
}

}  // namespace sharp::mpi
