#pragma once

#include <vector>

#include "process.hpp"

namespace sharp::trace {

using Run = std::vector<Process>;

// Tells apart the runs that have shared a folder, and gives the earliest first. Processes belong
// together if they were in one group, or if they lived at the same time and their launchers do not
// say that they were of different jobs.
std::vector<Run> split_into_runs(std::vector<Process> processes);

// Gives every endpoint its rank in the job, and returns how many ranks there are, present or not.
Rank assign_ranks(Run& run);

struct Alignment {
  std::size_t clocks = 0;
  std::size_t unaligned = 0;  // Clocks that no join has compared with the first.
  std::uint64_t error = 0;    // The most that any other may be off from it, in nanoseconds.
};

// Sets each process's clock_offset from the delays that joins have measured, along the paths with
// the least error. A clock that no path reaches is aligned by its host's wall clock.
Alignment align_clocks(Run& run);

// An aggregator takes part in no join. It shares the offset of a rank that reads the same clock.
// Otherwise it goes by its host's calendar, corrected so that no sampled fragment or result arrives
// before it was sent.
void align_aggregator(Process& aggregator, const Run& ranks);

}  // namespace sharp::trace
