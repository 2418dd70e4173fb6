#include "mpi/progress.hpp"

#include <fmt/core.h>

#include <chrono>

#include "client/wait.hpp"
#include "mpi/fault_tolerance.hpp"
#include "mpi/transport.hpp"

namespace sharp::mpi {

[[gnu::noinline]] int MpiProgress::progress_mpi() {
  // Some of Open MPI's transports make no progress in a probe, or only now and then.
  static const auto opal_progress = reinterpret_cast<int (*)()>(find_function("opal_progress"));
  if (opal_progress != nullptr) {
    opal_progress();
  } else {
    int found = 0;
    library().Iprobe(source_, tag_, comm_, &found, MPI_STATUS_IGNORE);
    // A probe that finds a message may return without making progress.
    if (found != 0) tag_ = tag_ > 0 ? tag_ - 1 : kHighestTag;
  }
  report_stranded();
  return fault_tolerance().find_fault(comm_);
}

// The collective may not return while MPI has its buffers. A fatal handler does not return either,
// so it need not wait for that.
void MpiProgress::report_stranded() const {
  const std::optional<int> rank = Transport::find_stranded(comm_);
  if (!rank || !library().are_errors_fatal(comm_)) return;
  library().report(
      comm_,
      {MPI_ERR_OTHER,
       fmt::format("rank {} is cut off: its host has not answered within FI_SHARP_CUTOFF", *rank)});
}

int MpiProgress::await_fault(bool has_lost_member) {
  constexpr std::chrono::seconds kLongestWait{5};
  if (!fault_tolerance().is_on()) return MPI_SUCCESS;
  int fault = MPI_SUCCESS;
  client::poll_until([&] { return fault != MPI_SUCCESS; }, [&] { fault = progress_mpi(); },
                     client::Deadline(kLongestWait));
  return fault == MPI_SUCCESS && has_lost_member ? FaultTolerance::kProcessFailed : fault;
}

}  // namespace sharp::mpi
