#pragma once

#include "mpi/communicators.hpp"

namespace sharp::mpi {

// Waits for a call whose post has returned `posted`, which is not 0, and keeps MPI's own traffic
// moving meanwhile. Throws Failure or Reported.
void await(Function function, int posted, client::Completion& completion,
           const Communicator& communicator, Endpoint& endpoint);

inline void run_blocking(PreparedCall& prepared, const Communicator& communicator,
                         Endpoint& endpoint) {
  client::Completion completion;
  if (const int posted = prepared.start(completion.context()); posted != 0) {
    try {
      await(prepared.function(), posted, completion, communicator, endpoint);
    } catch (const Failure&) {
      prepared.check_start();
      throw;
    }
  }
  prepared.finish();
}

}  // namespace sharp::mpi
