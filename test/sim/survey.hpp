#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "sim/simulation.hpp"

namespace sharp::sim {

// Measures collectives of floats on a smooth network with the given costs between hosts.
class Survey {
 public:
  struct Figures {
    const char* algorithm;
    double microseconds;  // Until the last rank is done.
    // Each of the rank, or the host, that has most.
    std::size_t rounds;  // For one chunk.
    std::uint64_t messages;
    std::uint64_t rank_bytes;
    std::uint64_t host_bytes;
    double estimated_microseconds;  // By the cost model.
    double offloaded_share = 0;     // Of the vector, that aggregators have reduced.
    double estimated_gain = 1;      // From them, by the cost model.
    std::uint32_t stripes = 1;
  };

  // The algorithm that the engine chooses for a call, beside the one that turns out fastest.
  struct Choice {
    Collective collective;
    std::size_t bytes;
    Figures chosen;
    Figures fastest;
  };

  // The aggregators have the hosts' links, and their sessions are open before anything is measured.
  Survey(Rank ranks, Rank per_host, const TransferCosts& remote = kVerbsCosts,
         std::uint32_t aggregators = 0);

  std::uint32_t join_rounds() const { return joins_.front()->group->join_rounds(); }
  // With the algorithm that the engine chooses. Throws if it fails.
  Figures run(std::size_t bytes, Collective collective = Collective::allreduce);
  // Tries every collective at a few sizes, as long as no buffer is above `most_bytes`.
  void for_each_choice(std::size_t most_bytes, const std::function<void(const Choice&)>& visit);

 private:
  Figures run_fastest(std::size_t bytes, Collective collective);

  Simulation simulation_;
  Works joins_;
};

}  // namespace sharp::sim
