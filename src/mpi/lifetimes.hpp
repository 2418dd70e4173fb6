#pragma once

#include <functional>

#include "mpi/library.hpp"

// The calls that begin and end MPI, its sessions and its communicators. Each is given the function
// that passes the call on, and returns MPI's code.
namespace sharp::mpi {

// Whether the program's MPI has the ABI that this library was built for. If not, the job is warned
// once, and every call must be passed on untouched.
bool check_library() noexcept;
inline bool is_right_library() {
  static const bool is_right = check_library();
  return is_right;
}

using PassOn = std::function<int()>;

int initialize(const PassOn& pass_on) noexcept;
int begin_session(const PassOn& pass_on) noexcept;
int end_session(const PassOn& pass_on) noexcept;
// MPI_Comm_free and MPI_Comm_disconnect.
int free_communicator(const MPI_Comm* comm, const PassOn& pass_on) noexcept;

}  // namespace sharp::mpi
