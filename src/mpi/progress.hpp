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
  int after_idle_poll() { return ++polls_ % kPollsPerProgress == 0 ? progress_mpi() : MPI_SUCCESS; }

  // Call this when the provider has ended a collective because a member died or canceled it. It
  // waits a little for MPI to learn the cause, and returns an error class as above.
  int await_fault(bool has_lost_member);

 private:
  // This exceeds the number of polls after which the provider yields. MPI's progress may yield too,
  // and if it ran more often, the provider would not detect that its core is oversubscribed.
  static constexpr unsigned kPollsPerProgress = 512;
  static constexpr int kHighestTag = 32767;  // The highest that every MPI allows.

  int progress_mpi();
  void report_stranded() const;

  MPI_Comm comm_;
  int source_;
  int tag_ = kHighestTag;
  unsigned polls_ = 0;
};

}  // namespace sharp::mpi
