#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "algo/algorithms.hpp"

// Making the plans of a whole group, and counting what they do.
namespace sharp::test {

// The host of each rank, when hosts are filled one after another.
inline std::vector<std::uint64_t> even_hosts(Rank ranks, Rank per_host) {
  std::vector<std::uint64_t> hosts(ranks);
  for (Rank rank = 0; rank < ranks; ++rank) hosts[rank] = rank / per_host;
  return hosts;
}

inline std::vector<Plan> plans_of(const Algorithm& algorithm, const Shape& shape, Rank root = 0,
                                  bool in_place = false, std::uint32_t stripes = 1) {
  std::vector<Plan> plans;
  plans.reserve(shape.size());
  for (Rank rank = 0; rank < shape.size(); ++rank) {
    plans.push_back(algorithm.plan(shape, rank, root, in_place, stripes));
  }
  return plans;
}

inline std::size_t rounds_of(const Plan& plan) {
  std::size_t rounds = 0;
  for (Cursor cursor(plan); !cursor.done(); cursor.advance()) {
    if (cursor.step().action == Action::wait) ++rounds;
  }
  return rounds;
}

struct PlannedSend {
  Rank to;
  std::uint32_t blocks;
};

// One for each message of a chunk.
inline std::vector<PlannedSend> sends_of(const Plan& plan) {
  std::vector<PlannedSend> sends;
  for (Cursor cursor(plan); !cursor.done(); cursor.advance()) {
    if (cursor.step().action != Action::send) continue;
    for (const Rank peer : plan.peers_of(cursor.step())) {
      sends.push_back({peer, cursor.blocks().count});
    }
  }
  return sends;
}

}  // namespace sharp::test
