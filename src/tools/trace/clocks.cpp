#include <algorithm>
#include <map>
#include <numeric>
#include <queue>
#include <tuple>

#include "runs.hpp"

namespace sharp::trace {
namespace {

using ClockId = std::uint64_t;

struct Comparison {
  ClockId other;
  std::int64_t lead;  // This clock less the other.
  std::uint64_t error;
};

std::multimap<ClockId, Comparison> compare_clocks(const Run& run) {
  std::map<std::uint64_t, std::pair<ClockId, const Endpoint*>> by_name;
  for (const Process& process : run) {
    for (const auto& [number, endpoint] : process.endpoints) {
      by_name.try_emplace(endpoint.name, process.header().clock, &endpoint);
    }
  }

  std::multimap<ClockId, Comparison> comparisons;
  for (const auto& [name, near] : by_name) {
    for (const auto& [peer, inbound] : near.second->least_delays) {
      const auto far = by_name.find(peer);
      if (far == by_name.end() || far->second.first == near.first) continue;
      const auto outbound = far->second.second->least_delays.find(name);
      if (outbound == far->second.second->least_delays.end()) continue;
      // The latest join, as the likeliest to be in both files.
      const std::int64_t in = inbound.back();
      const std::int64_t out = outbound->second.back();
      comparisons.emplace(near.first,
                          Comparison{far->second.first, (in - out) / 2,
                                     static_cast<std::uint64_t>(std::abs(in + out) / 2)});
    }
  }
  return comparisons;
}

}  // namespace

Alignment align_clocks(Run& run) {
  const std::multimap<ClockId, Comparison> comparisons = compare_clocks(run);
  std::map<ClockId, std::uint64_t> offsets;
  Alignment alignment;

  for (Process& process : run) {
    if (!offsets.empty() && !offsets.contains(process.header().clock)) ++alignment.unaligned;
    using Path = std::tuple<std::uint64_t, ClockId, std::uint64_t>;  // Error, clock and offset.
    std::priority_queue<Path, std::vector<Path>, std::greater<>> paths;
    for (paths.emplace(0, process.header().clock, process.clock_offset); !paths.empty();) {
      const auto [error, clock, offset] = paths.top();
      paths.pop();
      if (!offsets.try_emplace(clock, offset).second) continue;
      alignment.error = std::max(alignment.error, error);
      for (auto [next, end] = comparisons.equal_range(clock); next != end; ++next) {
        const Comparison& step = next->second;
        paths.emplace(error + step.error, step.other,
                      offset + static_cast<std::uint64_t>(step.lead));
      }
    }
    process.clock_offset = offsets[process.header().clock];
  }
  alignment.clocks = offsets.size();
  return alignment;
}

void align_aggregator(Process& aggregator, const Run& ranks) {
  // The bounds on what may be added to its times.
  std::int64_t least = INT64_MIN;
  std::int64_t most = INT64_MAX;
  for (const Process& rank : ranks) {
    if (rank.header().clock == aggregator.header().clock) {
      aggregator.clock_offset = rank.clock_offset;
      return;
    }
    const auto lead = [&](std::uint64_t at_rank, std::uint64_t at_aggregator) {
      return static_cast<std::int64_t>(rank.job_time(at_rank) - aggregator.job_time(at_aggregator));
    };
    for (const auto& [key, near] : rank.sampled_fragments) {
      const auto found = aggregator.sampled_fragments.find(key);
      if (found == aggregator.sampled_fragments.end()) continue;
      const FragmentTimes& far = found->second;
      if (near.sent == 0 || near.received == 0 || far.sent == 0 || far.received == 0) continue;
      least = std::max(least, lead(near.sent, far.received));
      most = std::min(most, lead(near.received, far.sent));
    }
  }
  if (least > 0 || most < 0) {
    aggregator.clock_offset += static_cast<std::uint64_t>(std::midpoint(least, most));
  }
}

}  // namespace sharp::trace
