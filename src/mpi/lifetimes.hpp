#pragma once

#include <functional>

#include "mpi/library.hpp"

// The calls that begin and end MPI, its sessions and its communicators. Each is given the function
// that passes the call on, and returns MPI's code.
namespace sharp::mpi {

using PassOn = std::function<int()>;

int initialize(const PassOn& pass_on) noexcept;
int begin_session(const PassOn& pass_on) noexcept;
int end_session(const PassOn& pass_on) noexcept;
// MPI_Comm_free and MPI_Comm_disconnect.
int free_communicator(const MPI_Comm* comm, const PassOn& pass_on) noexcept;

}  // namespace sharp::mpi
