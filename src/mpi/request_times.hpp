#pragma once

#include <span>
#include <vector>

#include "base/non_movable.hpp"
#include "mpi/library.hpp"
#include "mpi/report.hpp"

// Adds to the report the time that a program spends completing its collectives' requests. Without
// a report, none of this is used.
namespace sharp::mpi {

// Any MPI call may ask, even under a library of another ABI.
bool times_requests() noexcept;

void note_timed_request(MPI_Request request, Function function) noexcept;
void forget_timed_request(MPI_Request request) noexcept;

// Lives for the duration of a wait, a test or a start. Its time is split evenly between the
// requests that are not null, and the collectives' shares go to their functions.
class TimedCompletion : NonMovable {
 public:
  explicit TimedCompletion(std::span<const MPI_Request> requests) noexcept;
  ~TimedCompletion();

 private:
  struct Share {
    const MPI_Request* request;
    MPI_Request before;
    Function function;
  };

  std::vector<Share> shares_;
  int requests_ = 0;
  CallCounter::Clock::time_point began_;
};

}  // namespace sharp::mpi
