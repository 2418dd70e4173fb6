#pragma once

#include <memory>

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

// MPICH's hook holds a lock that another thread may be waiting for inside the provider. So the hook
// must not destroy what would call the provider. It leaves that to finish_releases(), which the
// calls that start or free a request make, and which must come before the endpoint closes.
void release_from_hook(std::shared_ptr<const void> object) noexcept;
void finish_releases() noexcept;

}  // namespace sharp::mpi
