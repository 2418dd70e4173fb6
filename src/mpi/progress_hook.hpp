#pragma once

#include "base/non_movable.hpp"
#include "client/completion.hpp"

// Advances non-blocking and persistent collectives from inside MPI's own progress loop, so that
// they move during any MPI call, and MPI's waits need no wrappers.
namespace sharp::mpi {

// Whether this MPI has a way to do that.
bool has_progress_hook();

// A collective that the provider has yet to complete.
class PendingCall : NonMovable {
 public:
  // Called from the hook once `completion` is done. The hook does not touch this again.
  virtual void complete() noexcept = 0;

  client::Completion completion;
  PendingCall* next = nullptr;

 protected:
  ~PendingCall() = default;
};

// Any thread may call it, and it never waits.
void complete_in_hook(PendingCall& call) noexcept;

}  // namespace sharp::mpi
