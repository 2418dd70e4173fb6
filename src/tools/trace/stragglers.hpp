#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <unordered_map>

#include "job.hpp"

namespace sharp::trace {

// Sets the members' calls of each collective side by side, and blames the last to call.
class Stragglers {
 public:
  struct Blame {
    std::uint64_t times_last = 0;
    // For each of those times, how long the others had waited for it on average; summed.
    std::uint64_t kept_waiting = 0;
  };

  explicit Stragglers(const Job& job) : job_(&job) {}

  void add(const Record& collective, const Origin& origin);

  // By rank in the job.
  const std::map<Rank, Blame>& blame() const { return blame_; }

 private:
  using Key = std::pair<std::uint64_t, std::uint64_t>;  // Group and sequence number.
  struct Hash {
    std::size_t operator()(const Key& key) const { return key.first ^ key.second; }
  };

  // Times are from the first call that was read.
  struct Arrivals {
    std::uint64_t origin = 0;
    std::size_t calls = 0;
    double sum_of_begins = 0;
    double last_begin = 0;
    double end_of_last = 0;
    double end_of_others = 0;
    Rank last = 0;
  };

  void assign_blame(const Arrivals& arrivals);

  const Job* job_;
  std::unordered_map<Key, Arrivals, Hash> pending_;
  std::deque<Key> ages_;  // To give up on those whose other records were dropped.
  std::map<Rank, Blame> blame_;
};

}  // namespace sharp::trace
