#pragma once

#include "mpi/library.hpp"

namespace sharp::mpi {

// Keeps MPI's own transfers moving while a rank waits for the provider. Another rank may be unable
// to reach the collective until this one has taken its synchronous send. It is also how MPI hears
// that a communicator has been revoked, or has lost a member.
class MpiProgress {
 public:
  MpiProgress(MPI_Comm comm, int other_rank) : comm_(comm), source_(other_rank) {}

  MPI_Comm comm() const { return comm_; }

  // Returns the class of the error with which MPI would now end a collective, or MPI_SUCCESS.
  int after_idle_poll() { return ++polls_ % kPollsPerTurn == 0 ? give_mpi_a_turn() : MPI_SUCCESS; }

  // For a collective that the provider has ended because a member has gone, or has given it up.
  // Waits a little for MPI to find out why, and returns the same.
  int await_fault(bool has_lost_member);

 private:
  // More than the provider spins before it yields. MPI may yield too, and would otherwise keep the
  // provider from learning that its core is crowded.
  static constexpr unsigned kPollsPerTurn = 512;
  static constexpr int kHighestTag = 32767;  // That every MPI allows.

  int give_mpi_a_turn();

  MPI_Comm comm_;
  int source_;
  int tag_ = kHighestTag;
  unsigned polls_ = 0;
};

}  // namespace sharp::mpi
