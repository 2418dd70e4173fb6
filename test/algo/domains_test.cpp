#include <set>

#include "algo/hierarchy.hpp"
#include "lane/costs.hpp"
#include "sim/crossings.hpp"
#include "support/catch.hpp"
#include "support/plans.hpp"

namespace sharp::test {
namespace {

TEST_CASE("a long allreduce or broadcast crosses each level with the fewest bytes", "[sim]") {
  for (const sim::Topology& topology : sim::example_topologies()) {
    for (const Collective collective : {Collective::allreduce, Collective::broadcast}) {
      for (const std::size_t bytes : {256 * KiB, 64 * MiB}) {
        const Rank root = has_root(collective) && bytes > MiB ? 43 : 0;
        const sim::Crossings counted =
            sim::count_crossings(topology, collective, bytes, true, root);
        CAPTURE(topology.name, counted.algorithm, bytes);
        for (const LevelType& type : kLevels) {
          const auto least = sim::least_crossings(topology, collective, bytes, type.level).bytes;
          CHECK(counted.by_level[index(type.level)].bytes <= least);
          // Each message's size is rounded down.
          CHECK(counted.by_level[index(type.level)].bytes >= least - least / 100);
        }
      }
    }
  }
}

TEST_CASE("a long allgather or reduce-scatter crosses each level with the fewest bytes", "[sim]") {
  for (const sim::Topology& topology : sim::example_topologies()) {
    for (const Collective collective : {Collective::allgather, Collective::reduce_scatter}) {
      const sim::Crossings counted = sim::count_crossings(topology, collective, MiB);
      CAPTURE(topology.name, counted.algorithm);
      for (const LevelType& type : kLevels) {
        CHECK(counted.by_level[index(type.level)].bytes ==
              sim::least_crossings(topology, collective, MiB, type.level).bytes);
      }
    }
  }
}

TEST_CASE("a barrier or a short allreduce takes two messages for each domain", "[sim]") {
  for (const sim::Topology& topology : sim::example_topologies()) {
    for (const std::size_t bytes : {0UL, 8UL}) {
      const Collective collective = bytes == 0 ? Collective::barrier : Collective::allreduce;
      const sim::Crossings counted = sim::count_crossings(topology, collective, bytes);
      CAPTURE(topology.name, counted.algorithm, bytes);
      CHECK(counted.is_short);
      for (const LevelType& type : kLevels) {
        CHECK(counted.by_level[index(type.level)].messages <=
              2UL * sim::count_domains(topology, type.level));
      }
    }
  }
  const sim::Crossings blind =
      sim::count_crossings(sim::example_topologies().front(), Collective::allreduce, 8, false);
  CHECK(blind.by_level[index(Level::socket)].messages > 4);
}

TEST_CASE("a rank that is alone in its cache takes few rounds", "[algorithms]") {
  const std::vector<Locality> localities = sim::example_topologies().back().localities;
  const Shape shape(even_hosts(105, 105), localities);
  for (const Plan& plan : plans_of(*find_algorithm("multi-level-split"), shape)) {
    CHECK(rounds_of(plan) <= 32);
  }
}

TEST_CASE("a host's leaders are spread over its domains", "[algorithms]") {
  const std::vector<Locality> one_host = sim::example_topologies().front().localities;
  std::vector<Locality> localities = one_host;
  localities.insert(localities.end(), one_host.begin(), one_host.end());
  Shape shape(even_hosts(384, 192), localities);
  shape.set_costs(kShmCosts, kVerbsCosts);

  std::multiset<std::uint32_t> sockets;
  std::set<std::uint32_t> caches;
  std::size_t across_sockets = 0;
  const Algorithm& algorithm = *find_algorithm("two-level-halving");
  for (Rank rank = 0; rank < 192; ++rank) {
    bool leads = false;
    for (const auto [to, blocks] : sends_of(algorithm.plan(shape, rank))) {
      leads |= shape.crossing(rank, to) == Level::host;
      if (shape.crossing(rank, to) == Level::socket) across_sockets += blocks;
    }
    if (!leads) continue;
    sockets.insert(localities[rank][index(Level::socket)]);
    caches.insert(localities[rank][index(Level::cache)]);
  }
  CHECK(caches.size() == 8);
  CHECK(sockets.count(1) == 4);
  CHECK(sockets.count(2) == 4);
  CHECK(across_sockets == 2UL * algorithm.plan(shape, 0).layout.blocks);
}

TEST_CASE("levels that divide nothing are left out, and wide ones are divided", "[algorithms]") {
  const auto depth_of = [](Rank ranks, auto locate) {
    std::vector<Locality> localities;
    for (Rank rank = 0; rank < ranks; ++rank) localities.push_back(locate(rank));
    return Hierarchy(Shape(even_hosts(ranks, ranks), localities), 0, 0).domains.depth();
  };
  CHECK(depth_of(16, [](Rank) { return Locality{}; }) == 1);
  CHECK(depth_of(17, [](Rank) { return Locality{}; }) == 2);
  CHECK(depth_of(300, [](Rank) { return Locality{}; }) == 3);
  CHECK(depth_of(16, [](Rank rank) { return Locality{rank / 2, rank / 4, rank / 8}; }) == 4);
  // A cache that spans two NUMA nodes.
  CHECK(depth_of(16, [](Rank rank) { return Locality{rank / 8, rank / 4, rank / 8}; }) == 3);
}

}  // namespace
}  // namespace sharp::test
