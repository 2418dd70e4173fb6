#pragma once

#include <bit>
#include <cstdint>

namespace sharp::mpi {

// Which blocking calls of one function vote, if no rank knows how long the others' buffers are. A
// vote for each would double the cost of a short call, and none would keep long device buffers from
// MPI. So calls 1, 2, 4 and so on up to 64 vote, and then every 64th, until a vote tells of a long
// device buffer. From then on all do. Every member counts the same calls.
class VoteSchedule {
 public:
  bool count_call() {
    constexpr std::uint8_t kPeriod = 64;
    if (++calls_ == 2 * kPeriod) calls_ = kPeriod;
    return is_always_due || std::has_single_bit(calls_);
  }

  bool is_always_due = false;
  bool has_seen_long = false;  // On this rank.

 private:
  std::uint8_t calls_ = 0;
};

}  // namespace sharp::mpi
