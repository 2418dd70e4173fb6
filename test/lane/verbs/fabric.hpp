#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lane/verbs/verbs_lane.hpp"
#include "support/cluster.hpp"
#include "support/fake_verbs.hpp"

namespace sharp::test {

// Real engines whose verbs lanes are on fake devices.
struct VerbsFabric : FakeFabric {
  // Every rank is a host of its own.
  Cluster cluster(Rank size, const char* algorithm = nullptr, std::uint64_t seed = 1) {
    const auto prepare = [&](Rank rank, Settings& settings, FakePlatform& /*platform*/) {
      settings.host_id = std::to_string(rank);
      settings.lanes = lanes;
      if (algorithm != nullptr) {
        settings.algorithm_rules = {{.collective = {}, .algorithm = find_algorithm(algorithm)}};
      }
      if (adjust) adjust(rank, settings);
    };
    std::mt19937_64 addresses(seed);
    const auto equip = [&](Cluster::Node& node) {
      node.platform.next_random = addresses();  // The lane's, which decides who connects first.
      const verbs::VerbsLane::Surroundings surroundings{
          &node.platform, &node.tracer, &node.stable, [] { return nullptr; },
          Envelope::for_lane(LaneKind::verbs).header()};
      return std::make_unique<verbs::VerbsLane>(make_verbs(devices), options, surroundings);
    };
    return Cluster(size, prepare, seed, equip);
  }

  static LaneCounters counters(Cluster& cluster, Rank rank) {
    return cluster[rank].engine->lanes()[LaneKind::verbs].counters();
  }

  std::vector<LaneKind> lanes{LaneKind::verbs};
  std::vector<Device> devices{{}};
  verbs::Options options;
  std::function<void(Rank, Settings&)> adjust;  // Called before each rank's lane opens.
};

}  // namespace sharp::test
