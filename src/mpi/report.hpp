#pragma once

#include <sharp/ext.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <string>

#include "mpi/functions.hpp"
#include "mpi/outcome.hpp"

namespace sharp::mpi {

// Counts and times calls for the report. Any thread may add.
class CallCounter {
 public:
  using Clock = std::chrono::steady_clock;

  // All of it is std::uint64_t, so that the ranks' can be summed as an array.
  struct Counts {
    struct OfFunction {
      std::array<std::uint64_t, kOutcomes> calls;
      std::array<std::uint64_t, kNotes> notes;
      std::uint64_t nanoseconds;
    };

    std::array<OfFunction, kFunctions> functions;
    std::uint64_t run_nanoseconds;
  };

  void add(Function function, Outcome outcome, Clock::time_point began);
  void add(Function function, Note note);
  void add_time(Function function, Clock::duration time);

  // The run ends now.
  Counts counts() const;

 private:
  Counts counts_{};
  Clock::time_point began_ = Clock::now();
};

// What aggregators have done for one or more endpoints.
struct AggregatorUse {
  void add(const sharp_aggregation& endpoint);

  // Each is an array of std::uint64_t, for a reduction over the ranks.
  struct Sums {
    std::uint64_t exchanged_bytes;
    std::uint64_t offloaded_bytes;
    std::uint64_t unaided_ns;
    std::uint64_t aided_ns;
  } sums{};
  struct Maxima {
    std::uint64_t listed;
    std::uint64_t in_use;
  } maxima{};
};

// Lines to append to the report. Empty if no aggregator is listed.
std::string describe(const AggregatorUse& use);

// `whose` finishes the phrase "MPI collectives of".
std::string describe(const CallCounter::Counts& counts, const std::string& whose);

}  // namespace sharp::mpi
