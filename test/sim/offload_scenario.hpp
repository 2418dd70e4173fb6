#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "sim/scenario.hpp"
#include "support/reference.hpp"
#include "support/sanitizers.hpp"

// What the simulator's tests of aggregators have in common.
namespace sharp::sim {

// These tests move much data, which AddressSanitizer makes slow.
inline std::vector<std::uint64_t> offload_seeds(std::uint64_t usual_count) {
  return seeds(SHARP_HAS_ASAN ? (usual_count + 3) / 4 : usual_count);
}

// A few hosts, of which some have more ranks than others, on a slow or a fast network.
inline NetworkOptions random_hosts(std::uint64_t seed, std::uint32_t aggregators) {
  std::mt19937_64 random(seed);
  NetworkOptions options = random_network(seed);
  const std::uint64_t hosts = random() % 8 == 0 ? 9 : 2 + random() % 4;
  const std::uint64_t ranks = hosts == 9 ? 9 : hosts * (1 + random() % 2) + random() % 3;
  options.hosts.resize(ranks);
  for (std::uint64_t rank = 0; rank < ranks; ++rank) options.hosts[rank] = rank % hosts;
  options.remote.byte_ps = std::array{200U, 2000U, 20000U}[random() % 3];
  options.aggregators = aggregators;
  return options;
}

// Has every allreduce, however short, take one of the aggregated algorithms.
inline Simulation::Prepare always_offload(std::uint64_t seed,
                                          aggregation::Mode mode = aggregation::Mode::automatic) {
  return [=](Rank, Settings& settings) {
    settings.algorithm_rules = {
        {.collective = Collective::allreduce, .algorithm = &aggregated_algorithms()[seed % 2]}};
    settings.aggregation.mode = mode;
  };
}

// Gives some aggregators less to offer than the hosts ask for.
inline void vary_aggregators(Simulation& world) {
  Network& network = world.network();
  for (std::uint32_t index = 0; index < world.daemons().size(); ++index) {
    Daemons::Behaviour& daemon = world.daemons()[index];
    daemon.knows_its_speed = network.random(4) > 0;
    if (network.random(4) == 0) daemon.megabits *= 2;
    if (network.random(4) == 0) daemon.most_window = 1;
    if (network.random(4) == 0) daemon.most_fragment = aggregation::kLeastFragment;
  }
}

// Of integers, in up to several chunks.
inline Terms random_sum(Network& network, std::size_t size) {
  return {FI_ALLREDUCE, size, 10000 + network.random(network.random(4) == 0 ? 100000 : 20000), 0,
          static_cast<tools::Exercise::Placement>(network.random(2))};
}

// An allreduce of values whose result depends on the order of operations.
class Reduction {
 public:
  Reduction(DataType type, ReduceOp op, std::size_t count, std::size_t ranks)
      : call_{.size = sizeof call_,
              .coll_addr = 0,
              .coll = FI_ALLREDUCE,
              .op = code(op),
              .datatype = static_cast<fi_datatype>(code(type)),
              .index_datatype = FI_INT32,
              .root = 0,
              .count = count,
              .send = {},
              .receive = {},
              .user_op = {}} {
    // A pair is two of its values long. The ranks take turns through a short table, for speed.
    const std::size_t size = count * info(type).size * (op >= ReduceOp::minloc ? 2 : 1);
    std::mt19937_64 random(count);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const test::Data table = test::awkward_values(type, 1021 + 2 * rank, random);
      test::Data& input = inputs_.emplace_back();
      while (input.size() < size) input.insert(input.end(), table.begin(), table.end());
      input.resize(size);
    }
  }

  Works start(Simulation& world, const Works& joins, bool in_place) {
    outputs_ = in_place ? inputs_ : std::vector(inputs_.size(), test::Data(inputs_[0].size()));
    works_.clear();
    for (std::size_t rank = 0; rank < joins.size(); ++rank) {
      works_.push_back(&world.start(*joins[rank], call_, in_place,
                                    (in_place ? outputs_ : inputs_)[rank].data(),
                                    outputs_[rank].data()));
    }
    return works_;
  }

  // A digest of the result, which must be the same on all ranks.
  std::uint64_t finish(Simulation& world) {
    require_success(world, works_);
    const auto digest = [](const test::Data& data) {
      return std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(data.data()), data.size()});
    };
    for (const test::Data& output : outputs_) REQUIRE(digest(output) == digest(outputs_[0]));
    return digest(outputs_[0]);
  }

  std::uint64_t run(Simulation& world, const Works& joins, bool in_place) {
    start(world, joins, in_place);
    return finish(world);
  }

 private:
  sharp_collective call_;
  std::vector<test::Data> inputs_;
  std::vector<test::Data> outputs_;
  Works works_;
};

// The warnings that speak of an aggregator. As in the provider's log, one that several ranks of a
// host give is shown once.
inline std::vector<std::string> aggregator_warnings(Simulation& world) {
  std::vector<std::string> found;
  std::map<std::pair<std::uint64_t, std::string>, Rank> first_to_give;
  for (const Rank node : world.everybody()) {
    for (const std::string& warning : world.warnings(node)) {
      const auto first =
          first_to_give.try_emplace({world.network()[node].host, warning}, node).first;
      if (first->second == node && warning.find("aggregator at") != std::string::npos) {
        found.push_back(warning);
      }
    }
  }
  return found;
}

inline void require_one_warning(Simulation& world, std::uint32_t daemon,
                                const std::string& reason = "") {
  const std::vector<std::string> warnings = aggregator_warnings(world);
  CAPTURE(warnings);
  REQUIRE(warnings.size() == 1);
  REQUIRE_THAT(warnings.front(), contains(Daemons::address(daemon).text()) && contains(reason));
}

// Runs sums until each of these aggregators has had a part in one.
inline void require_use_of(Simulation& world, const Works& joins,
                           const std::vector<std::uint32_t>& daemons) {
  for (const std::uint32_t daemon : daemons) {
    CAPTURE(daemon);
    const std::uint64_t before = world.daemons().reduced_bytes(daemon);
    for (int calls = 0; world.daemons().reduced_bytes(daemon) == before; ++calls) {
      REQUIRE(calls < 40);
      require_success(world, world.start_all(joins, random_sum(world.network(), joins.size())));
    }
  }
}

}  // namespace sharp::sim
