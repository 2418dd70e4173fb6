#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/non_movable.hpp"
#include "client/rendezvous.hpp"
#include "contender.hpp"
#include "options.hpp"
#include "workload.hpp"

namespace sharp::bench {

struct Comparison {
  double latency_us;
  double speedup;  // The median over pairs of batches of its time divided by sharp's.
  bool correct;
};

struct Overlap {
  double share;     // The fraction of a call that overlaps with a sleep of the same length.
  double idle_cpu;  // The share of a core that the busiest rank uses with nothing to do.
};

// What aggregators did in the timed calls.
struct Offload {
  std::uint32_t listed;
  std::uint32_t in_use;
  double share;        // Of the operands' bytes between hosts.
  double verbs_share;  // Of those that went through them.
  double expected_gain;
};

struct Row {
  std::size_t bytes = 0;
  std::size_t calls = 0;   // Timed, for sharp.
  double latency_us = 0;   // The median over batches of the mean over calls and ranks.
  double slowest_us = 0;   // The same on the rank that took longest in each batch.
  double estimate_us = 0;  // The cost model's, for that.
  double bus_gb_per_s = 0;
  std::string algorithm;
  std::string lanes;
  Counts counts;  // Over the timed calls, on the rank that had most.
  std::optional<Comparison> against;
  std::optional<Overlap> overlap;
  std::optional<Offload> offload;  // Of an allreduce, if aggregators are listed.
};

// One rank's part of the benchmark. All ranks make the same calls, and get the same figures.
class Measurement : NonMovable {
 public:
  Measurement(const Options& options, Rendezvous& rendezvous);
  ~Measurement() { rendezvous_->while_waiting(); }

  // Throws if sharp gives a wrong result.
  Row measure(std::size_t bytes);

 private:
  std::size_t calls_per_batch(Contender& contender, std::size_t bytes);
  // Return the mean time of a call in microseconds, over all ranks and on this one.
  double run_batch(Contender& contender, std::size_t bytes, std::size_t calls) {
    return rendezvous_->mean(time_batch(contender, bytes, calls));
  }
  double time_batch(Contender& contender, std::size_t bytes, std::size_t calls);
  Clock::duration time_allreduce(Contender& contender, std::size_t bytes,
                                 Clock::duration pause = {});
  Clock::duration time_exercise(Contender& contender, tools::Exercise& exercise);
  Clock::duration time_ping_pong(Contender& contender, std::size_t bytes, std::size_t calls);
  void report_wrong(const Contender& contender, const std::string& error);
  std::optional<Offload> sum_offload(const sharp_aggregation& before,
                                     const sharp_aggregation& after);
  Overlap measure_overlap(std::size_t bytes, std::size_t calls);

  const Options* options_;
  Rendezvous* rendezvous_;
  Workload workload_;
  std::vector<std::byte> memory_;
  std::span<std::byte> input_;
  std::span<std::byte> result_;
  Contender ours_;
  std::unique_ptr<Contender> theirs_;
  std::size_t calls_made_ = 0;
  std::size_t their_wrong_results_ = 0;  // On this rank, in the timed calls of the current size.
};

}  // namespace sharp::bench
