#include "mpi/blocking.hpp"

#include "client/wait.hpp"
#include "mpi/fault_tolerance.hpp"

namespace sharp::mpi {

[[gnu::noinline]] void await(Function function, int posted, client::Completion& completion,
                             const Communicator& communicator, Endpoint& endpoint) {
  if (posted < 0) completion.fail(-posted, fi_strerror(-posted));
  MpiProgress mpi = communicator.progress();
  int fault = MPI_SUCCESS;
  const auto poll_both = [&] {
    endpoint.poll();
    if (fault != MPI_SUCCESS) return;
    fault = mpi.after_idle_poll();
    if (fault != MPI_SUCCESS) endpoint.cancel(completion.context());
  };
  client::wait(completion, poll_both, client::NoDeadline());
  const int error = completion.error();
  if (error == 0) [[likely]] {
    return;
  }
  if (fault == MPI_SUCCESS && (error == FI_ECANCELED || error == FI_EHOSTUNREACH)) {
    fault = mpi.await_fault(error == FI_EHOSTUNREACH);
  }
  if (fault != MPI_SUCCESS) raise_fault(mpi.comm(), fault);
  throw failure_of(function, error, completion.reason());
}

}  // namespace sharp::mpi
