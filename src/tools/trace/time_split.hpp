#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "job.hpp"

namespace sharp::trace {

// In nanoseconds.
struct Times {
  std::uint64_t total() const { return computation + collectives + other_mpi; }
  Times& operator+=(const Times& other);

  std::uint64_t computation = 0;
  std::uint64_t collectives = 0;
  std::uint64_t other_mpi = 0;
};

enum class Activity { none, collective, other_mpi };

// What the caller was blocked in while the record lasted.
Activity activity_of(const Record& record, const Process& process);

// Divides each rank's time among computation, collectives and other MPI. A moment counts once: for
// collectives if any thread was in one, and otherwise for other MPI if any thread was in that.
class TimeSplit {
 public:
  explicit TimeSplit(const Job& job);

  void add(const Record& record, const Origin& origin);
  std::map<Rank, Times> by_rank() const;

 private:
  // The length of a union of periods that come roughly in order. It keeps only the latest apart.
  class Coverage {
   public:
    void add(std::uint64_t begin, std::uint64_t end);
    std::uint64_t length() const { return length_; }

   private:
    std::map<std::uint64_t, std::uint64_t> periods_;  // Disjoint, from begin to end.
    std::uint64_t horizon_ = 0;                       // Those before it are forgotten.
    std::uint64_t length_ = 0;
  };

  struct Busy {
    Coverage in_collectives;
    Coverage in_any;
  };

  std::map<std::pair<Rank, const Process*>, Busy> busy_;
};

}  // namespace sharp::trace
