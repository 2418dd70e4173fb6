#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "aggregation/uplinks.hpp"
#include "base/platform.hpp"
#include "base/pool.hpp"
#include "lane/stable_memory.hpp"

namespace sharp {

// What aggregators have done for one endpoint. Only a rank that speaks for its host counts.
struct AggregationCounters {
  std::uint64_t exchanged_bytes = 0;  // Of operands between hosts, in calls that could use them.
  std::uint64_t offloaded_bytes = 0;  // Those of them that aggregators have reduced.
  std::uint64_t verbs_bytes = 0;      // Those of these that went by RDMA.
  // The cost model's time for those calls on the hosts alone, and as they were split.
  std::uint64_t unaided_ps = 0;
  std::uint64_t aided_ps = 0;
  std::uint32_t listed = 0;  // Aggregators.
  std::uint32_t in_use = 0;  // By the latest of those calls.
};

// The listed aggregators, as all the groups of one endpoint know them.
struct Aggregators {
  struct Entry {
    std::string name;  // HOST:PORT
    // If it has not answered in time, when. Other groups then need not wait for it too.
    std::optional<Time> silent_at{};
    bool is_warned_of = false;
  };

  // `clock` runs only while the endpoint is polled. `call_timeout` is FI_SHARP_TIMEOUT, which a
  // silent aggregator must not use up.
  Aggregators(Platform& system, const Time& clock, const aggregation::Options& given,
              std::optional<Duration> call_timeout, std::unique_ptr<aggregation::Connector> made)
      : platform(&system),
        polled_time(&clock),
        options(&given),
        timeout(std::min(given.timeout, call_timeout.value_or(Duration::max()) / 4)),
        connector(std::move(made)) {
    if (!connector || !given.is_on()) return;
    for (const aggregation::Address& address : given.aggregators) list.push_back({address.text()});
    counters.listed = static_cast<std::uint32_t>(list.size());
    key = {system.random(), system.random()};
  }

  Platform* platform;
  const Time* polled_time;
  const aggregation::Options* options;
  Duration timeout;
  std::unique_ptr<aggregation::Connector> connector;
  std::vector<Entry> list;    // Empty unless they are to be used.
  aggregation::JobKey key{};  // For the joins in which this endpoint is rank 0.
  AggregationCounters counters;
  // For results that wait for their vote. These are far longer than other scratch buffers.
  Pool<ScratchBuffer> staging;
};

}  // namespace sharp
