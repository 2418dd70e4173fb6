#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "sim/simulation.hpp"

namespace sharp::sim {

// Measures collectives of floats on a smooth network with the costs of the verbs lane.
class Survey {
 public:
  // Those at which every algorithm can be tried.
  static constexpr std::array<std::size_t, 4> kSizes{128, 4 * KiB, 128 * KiB, 4 * MiB};

  struct Figures {
    const char* algorithm;
    double microseconds;  // Until the last rank is done.
    // Each of the rank, or the host, that has most.
    std::size_t rounds;  // For one chunk.
    std::uint64_t messages;
    std::uint64_t rank_bytes;
    std::uint64_t host_bytes;
  };

  Survey(Rank ranks, Rank per_host);

  std::uint32_t join_rounds() const { return joins_.front()->group->join_rounds(); }
  // With the algorithm that the engine chooses. Throws if it fails.
  Figures run(std::size_t bytes, Collective collective = Collective::allreduce);
  Figures run_fastest(std::size_t bytes, Collective collective);

 private:
  Simulation simulation_;
  Works joins_;
};

}  // namespace sharp::sim
