#pragma once

#include <memory>

#include "base/non_movable.hpp"
#include "mpi/library.hpp"

namespace sharp::mpi {

// A communicator of all the job's processes, which returns its errors. Neither the program nor a
// PMPI tool sees it: it is made by PMPI_ calls, and no attribute is copied to it.
class PrivateCommunicator : NonMovable {
 public:
  // Collective over `comm`. Null, on all members, unless that holds just the job's processes.
  // Throws Reported.
  static std::unique_ptr<PrivateCommunicator> make(MPI_Comm comm);
  ~PrivateCommunicator();

  MPI_Comm get() const { return comm_; }
  bool has_own_session() const { return session_ != Session{}; }
  // For a program that has gone on from sessions to MPI_Init.
  void note_world();

 private:
#ifdef OPEN_MPI
  using Session = void*;  // The headers of Open MPI 4 lack it.
#else
  using Session = MPI_Session;
#endif

  PrivateCommunicator() = default;
  void make_in_own_session(MPI_Group members);

  MPI_Comm comm_{};
  Session session_{};
};

}  // namespace sharp::mpi
