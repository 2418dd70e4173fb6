#pragma once

#include "mpi/lifetimes.hpp"

// The calls that make an intracommunicator from another. Each is given the function that passes the
// call on, and returns MPI's code. None communicates.
namespace sharp::mpi {

// For a call that is collective over `parent`.
int make_child(MPI_Comm parent, const MPI_Comm* child, const PassOn& pass_on) noexcept;
// For MPI_Comm_create_group.
int make_child_of_subset(MPI_Comm parent, int tag, const MPI_Comm* child,
                         const PassOn& pass_on) noexcept;
// For MPI_Comm_dup and its kin. `child` is null for the non-blocking ones.
int make_duplicate(MPI_Comm parent, const MPI_Comm* child, const PassOn& pass_on) noexcept;

}  // namespace sharp::mpi
