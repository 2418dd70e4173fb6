#pragma once

#include "mpi/communicators.hpp"

namespace sharp::mpi {

// Starts a prepared call without waiting for any rank, and gives the program one of MPI's
// generalized requests for it. Throws Failure or Reported.
void start_nonblocking(const CallCache::Entry& prepared, const Communicator& communicator,
                       MPI_Request* request);

// Ends a call that was in flight, and returns the code for its request. It prints an error, since
// the handler that MPI calls for the request is not the communicator's. `prepared` may be null if
// it was direct.
int finish_request(Function function, PreparedCall* prepared,
                   const client::Completion& completion) noexcept;

}  // namespace sharp::mpi
