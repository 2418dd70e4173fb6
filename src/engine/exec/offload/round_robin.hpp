#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace sharp {

// A weighted round robin over sessions, with each one's turns spread evenly.
class RoundRobin {
 public:
  RoundRobin() = default;

  // One with a weight of zero gets no turn, and nor does one that has a tiny part of the greatest.
  explicit RoundRobin(std::span<const std::uint64_t> weights) {
    constexpr std::uint64_t kMostTurns = 32;
    const std::uint64_t greatest = std::max<std::uint64_t>(std::ranges::max(weights), 1);
    std::vector<std::pair<std::uint64_t, std::uint32_t>> times;
    const auto turns_of = [&](std::uint64_t weight) { return weight * kMostTurns / greatest; };
    std::uint64_t divisor = kMostTurns;
    for (const std::uint64_t weight : weights) divisor = std::gcd(divisor, turns_of(weight));
    for (std::uint32_t session = 0; session < weights.size(); ++session) {
      const std::uint64_t turns = turns_of(weights[session]) / divisor;
      for (std::uint64_t turn = 0; turn < turns; ++turn) {
        times.emplace_back(((2 * turn + 1) << 16) / turns, session);
      }
    }
    std::ranges::sort(times);
    for (const auto& [time, session] : times) turns_.push_back(session);
  }

  // There must be a session with a weight.
  std::uint32_t operator[](std::uint64_t turn) const { return turns_[turn % turns_.size()]; }

 private:
  std::vector<std::uint32_t> turns_;
};

}  // namespace sharp
