#pragma once

#include "base/non_movable.hpp"
#include "mpi/library.hpp"

namespace sharp::mpi {

// A tag of its own on a private communicator of this process alone. All channels share the
// communicator, which lasts as long as any of them. Making one involves no other process.
class LocalChannel : NonMovable {
 public:
  // `parent` is any communicator, since a program that has only sessions lacks MPI_COMM_SELF.
  // Throws Reported or Failure.
  explicit LocalChannel(MPI_Comm parent);
  ~LocalChannel();

  MPI_Comm comm() const { return comm_; }
  int tag() const { return tag_; }

 private:
  MPI_Comm comm_{};
  int tag_ = 0;
};

// Whether MPI_Init has been called and MPI_Finalize has not ended. Throws Reported.
bool has_live_world();

}  // namespace sharp::mpi
