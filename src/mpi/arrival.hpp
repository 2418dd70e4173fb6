#pragma once

// What happens when a program's first call reaches the interposer.
namespace sharp::mpi {

// Tells the watcher of sharp-run, if there is one, that MPI is starting through the interposer.
void tell_watcher() noexcept;

// Whether the program's MPI has the ABI that this was built for. If not, the job is told so once,
// and nothing may be done with a call but to pass it on.
bool check_library() noexcept;
inline bool is_right_library() {
  static const bool is_right = check_library();
  return is_right;
}

// Whether a library that does not fit is an error.
bool is_strict() noexcept;

}  // namespace sharp::mpi
