#pragma once

#include <cstddef>
#include <vector>

#include "options.hpp"

namespace sharp::bench {

// What a job costs beside its collectives. Each figure is that of the rank that has most.
struct Resources {
  std::size_t first_join_rounds;
  std::size_t later_join_rounds;
  double later_join_us;
  // In bytes, with the inner provider's, after every collective with each of the sizes.
  std::vector<std::size_t> memory;
  std::size_t memory_per_group;  // For a further one, with its members in a new order.
};

// One rank's part. Throws if a result is wrong.
Resources measure_resources(const Options& options, Rendezvous& rendezvous);

// What a job has cost after its join, and one allreduce of each of the sizes.
struct Startup {
  double time_us;             // On the slowest rank, from the start of its join.
  std::size_t memory;         // In bytes, with the inner provider's: the mean over the ranks.
  std::size_t address_space;  // The same, on the rank that maps most.
};

// One rank's part. Throws if a result is wrong.
Startup measure_startup(const Options& options, Rendezvous& rendezvous);

}  // namespace sharp::bench
