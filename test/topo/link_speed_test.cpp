// How a group learns the speed of its links, and what its plans make of it.

#include "topo/link_speed.hpp"

#include "algo/hierarchy.hpp"
#include "base/parse.hpp"
#include "engine/exec/plan_cache.hpp"
#include "sim/survey.hpp"
#include "support/catch.hpp"
#include "support/plans.hpp"

namespace sharp::sim {
namespace {

constexpr LinkSpeed k400Megabits{400, 400, 0};

TEST_CASE("rates take the usual spellings", "[links]") {
  for (const char* text : {"400mbit", "400Mbit", "400 Mb/s", "400mbps", "400M", "0.4g", "50MB/s",
                           " 400 Mbit/s ", "400000kbit"}) {
    CAPTURE(text);
    CHECK(parse_rate(text) == 400'000'000);
  }
  CHECK(parse_rate("25GbE") == 25'000'000'000);
  for (const char* text : {"", "400", "fast", "-1g", "gbit", "1gib", "400mbitbit"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_rate(text));
  }
}

TEST_CASE("all members and their subgroups plan for the slowest member's links", "[links]") {
  Simulation world({.hosts = {0, 0, 1, 2, 3}, .remote = kPeerCosts, .is_rough = false},
                   [](Rank rank, Settings& settings) {
                     if (rank == 2) settings.link = k400Megabits;
                     if (rank == 3) settings.link = {10'000, 10'000, 50'000};
                   });
  const Works joins = world.join();
  for (const Work* join : joins) {
    const TransferCosts& costs = join->group->plans().shape().remote_costs();
    CHECK(costs.byte_ps == 20'000);
    CHECK(costs.latency_ns == 50'000);
    CHECK(join->group->plans().shape().local_costs() == kShmCosts);
  }
  const auto part = [&](const std::vector<std::size_t>& ranks) {
    return world.engine(0).make_subgroup(*joins[0]->group, ranks, 1).plans().shape();
  };
  CHECK(part({0, 4}).remote_costs().byte_ps == 20'000);
  CHECK(part({0, 1}).remote_costs() == kShmCosts);
}

TEST_CASE("transfers shrink with the rate, and grow with the vector and the latency", "[links]") {
  const auto transfer = [](LinkSpeed speed, std::size_t bytes) {
    Shape shape(test::even_hosts(8, 1));
    shape.set_costs(kShmCosts, speed.applied_to(kPeerCosts));
    return PlanCache(shape, 0, {})
        .transfer_size(*find_algorithm("chain", Collective::broadcast), bytes);
  };
  CHECK(transfer(k400Megabits, 4 * MiB) < transfer({}, 4 * MiB));
  CHECK(transfer({}, 4 * MiB) < transfer({}, 256 * MiB));
  CHECK(transfer(k400Megabits, 256 * MiB) == 32 * KiB);
  CHECK(transfer({0, 0, 5'000'000}, 256 * MiB) > transfer({}, 256 * MiB));
}

TEST_CASE("a host has one leader on a slow link, and several on a fast one", "[links]") {
  const auto leaders = [](LinkSpeed speed) {
    Shape shape(test::even_hosts(16, 4));
    shape.set_costs(kShmCosts, speed.applied_to(kPeerCosts));
    return count_leaders(shape, 8);
  };
  CHECK(leaders(k400Megabits) == 1);
  CHECK(leaders({25'000, 25'000, 0}) == 4);
  CHECK(leaders({}) == 4);
}

// Time is virtual here, so these are counts.
TEST_CASE("on slow links, long collectives are near the links' bound and the estimate", "[links]") {
  const auto [hosts, per_host] = GENERATE(std::pair(8U, 1U), std::pair(4U, 3U));
  Survey survey(hosts * per_host, per_host, k400Megabits.applied_to(kPeerCosts));
  for (const Collective collective :
       {Collective::allreduce, Collective::broadcast, Collective::reduce}) {
    for (const std::size_t bytes : {4 * MiB, 8 * MiB}) {
      const Survey::Figures run = survey.run(bytes, collective);
      const double vectors = collective == Collective::allreduce ? 2.0 * (hosts - 1) / hosts : 1;
      const double bound = vectors * static_cast<double>(bytes) * 8 / 400;
      CAPTURE(hosts, name(collective), bytes, run.algorithm);
      CHECK(run.microseconds == Approx(bound).epsilon(0.15));
      CHECK(run.microseconds == Approx(run.estimated_microseconds).epsilon(0.15));
    }
  }
}

}  // namespace
}  // namespace sharp::sim
