#pragma once

#include <climits>

#include "mpi/library.hpp"

namespace sharp::mpi {

// User-level fault mitigation (ULFM), which Open MPI 5 has under `mpirun --with-ft ulfm`.
class FaultTolerance {
 public:
  // MPIX_ERR_PROC_FAILED and MPIX_ERR_REVOKED, which the headers of Open MPI 4 lack.
  static constexpr int kProcessFailed = 75;
  static constexpr int kRevoked = 77;

  bool is_on() const { return is_on_ != nullptr && *is_on_; }

  // These go by what this process has heard so far, and call no error handler.
  bool is_revoked(MPI_Comm comm) const {
    int flag = 0;
    return is_on() && is_revoked_(comm, &flag) == MPI_SUCCESS && flag != 0;
  }
  // Returns kProcessFailed, kRevoked or MPI_SUCCESS.
  int find_fault(MPI_Comm comm) const {
    if (is_revoked(comm)) return kRevoked;
    MPI_Group failed{};
    if (!is_on() || get_failed_(comm, &failed) != MPI_SUCCESS) return MPI_SUCCESS;
    int count = 0;
    library().Group_size(failed, &count);
    library().Group_free(&failed);
    return count > 0 ? kProcessFailed : MPI_SUCCESS;
  }

  // Lets probes of MPI_ANY_SOURCE go on.
  void acknowledge_deaths(MPI_Comm comm) const {
    int count = 0;
    if (is_on()) ack_failed_(comm, INT_MAX, &count);
  }

  // Collective over the members that are alive. The result returns its errors. Throws Reported.
  MPI_Comm shrink(MPI_Comm comm) const {
    MPI_Comm survivors{};
    check(shrink_(comm, &survivors));
    check(library().Comm_set_errhandler(survivors, MPI_ERRORS_RETURN));
    return survivors;
  }

 private:
  template <class Result>
  using Query = int (*)(MPI_Comm, Result*);

  const bool* is_on_ = static_cast<const bool*>(find_symbol("ompi_ftmpi_enabled"));
  Query<int> is_revoked_ = reinterpret_cast<Query<int>>(find_function("PMPIX_Comm_is_revoked"));
  Query<MPI_Group> get_failed_ =
      reinterpret_cast<Query<MPI_Group>>(find_function("PMPIX_Comm_get_failed"));
  int (*ack_failed_)(MPI_Comm, int, int*) =
      reinterpret_cast<int (*)(MPI_Comm, int, int*)>(find_function("PMPIX_Comm_ack_failed"));
  Query<MPI_Comm> shrink_ = reinterpret_cast<Query<MPI_Comm>>(find_function("PMPIX_Comm_shrink"));
};

inline const FaultTolerance& fault_tolerance() {
  static const FaultTolerance found;
  return found;
}

// Passes the fault to the error handler as a bare error class, since ULFM programs compare error
// codes with the classes directly.
[[noreturn]] inline void raise_fault(MPI_Comm comm, int fault) {
  library().Comm_call_errhandler(comm, fault);
  throw Reported{fault};
}

}  // namespace sharp::mpi
