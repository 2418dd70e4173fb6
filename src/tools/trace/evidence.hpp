#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "job.hpp"

namespace sharp::trace {

struct Observation {
  Record record;
  Origin origin;
};

// The few records that bear on why a job is stuck or has failed.
struct Evidence {
  // The first collective of a group that is unfinished or has failed on some member.
  struct Unfinished {
    std::uint64_t sequence;
    std::map<Rank, Observation> calls{};  // By rank in the group.
  };

  // If any process is alive, this looks twice, and leaves out what has ended in between.
  explicit Evidence(Job& job);

  std::vector<Observation> open;  // Joins, collectives, transfers and point-to-point.
  std::map<std::uint64_t, Unfinished> unfinished;                      // By group.
  std::map<std::pair<std::uint64_t, Rank>, Observation> latest_calls;  // By group and rank in it.
  // By members and rank: the oldest that is open, or else the latest.
  std::map<std::uint64_t, std::map<Rank, Observation>> joins;
  std::vector<Observation> failures;  // The first few connections and point-to-point operations.
  std::uint64_t latest = 0;           // The last sign of life of any process, in job time.

 private:
  void look_again(const Job& job);
  void take(const Observation& observation);
};

}  // namespace sharp::trace
