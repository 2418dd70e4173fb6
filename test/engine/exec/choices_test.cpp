// What the cost model's choices come to in the simulator, whose time is virtual and has no noise.

#include <bit>

#include "engine/exec/plan_cache.hpp"
#include "engine/exec/prepared_collective.hpp"
#include "lane/costs.hpp"
#include "sim/survey.hpp"
#include "support/catch.hpp"
#include "support/plans.hpp"

namespace sharp::sim {
namespace {

TEST_CASE("the model chooses an algorithm that is nearly the fastest", "[huge]") {
  const Rank ranks = GENERATE(16U, 64U);
  Survey(ranks, 8).for_each_choice(MiB, [&](const Survey::Choice& choice) {
    const auto& [collective, bytes, chosen, fastest] = choice;
    CAPTURE(ranks, name(collective), bytes, chosen.algorithm, fastest.algorithm);
    CHECK(chosen.microseconds <= 1.5 * fastest.microseconds);
  });
}

TEST_CASE("between a few hosts on TCP, a long allreduce takes the ring and a short one does not") {
  const Rank hosts = GENERATE(3U, 4U);
  Shape shape(test::even_hosts(hosts, 1));
  shape.set_costs(kPeerCosts, kPeerCosts);
  const PlanCache plans(shape, 0, {});
  const auto chosen = [&](std::size_t bytes) {
    return std::string(plans.choose({.collective = Collective::allreduce, .count = bytes}).name);
  };
  CHECK(chosen(25 * MiB) == "ring");
  CHECK(chosen(8) != "ring");
}

TEST_CASE("in place, only output that replaces no input is streamed, and from twice the size") {
  Shape shape(test::even_hosts(2, 2));
  shape.set_costs(kShmCosts, kShmCosts);
  PlanOptions options;
  options.streaming_threshold = MiB;
  const PlanCache plans(shape, 1, options);
  const auto streams = [&](Collective collective, std::size_t bytes) {
    PreparedCollective call({.collective = collective, .count = bytes}, nullptr, 1, 2);
    call.choose_plan(plans, 0, true);
    REQUIRE(call.may_stream);
    return call.may_stream_in_place;
  };
  CHECK(streams(Collective::broadcast, 2 * MiB));
  CHECK(streams(Collective::allgather, MiB));
  CHECK_FALSE(streams(Collective::broadcast, 2 * MiB - 1));
  CHECK_FALSE(streams(Collective::allreduce, 8 * MiB));
  CHECK_FALSE(streams(Collective::alltoall, 8 * MiB));
}

TEST_CASE("one long part does not swell the work buffer of a hierarchical reduce-scatter") {
  constexpr Rank kRanks = 256;
  Shape shape(test::even_hosts(kRanks, 2));
  shape.set_costs(kShmCosts, kVerbsCosts);
  PlanOptions options;
  options.algorithm_rules.emplace_back().algorithm =
      find_algorithm("hierarchical", Collective::reduce_scatter);
  const PlanCache plans(shape, 0, options);
  SharedPool<Parts> pool;
  const PreparedCollective::SharedParts parts = pool.take();
  for (Rank rank = 0; rank < kRanks; ++rank) (*parts).input.add({0, rank == 0 ? 4 * MiB : 0});
  (*parts).output.add({0, 4 * MiB});
  PreparedCollective call({.collective = Collective::reduce_scatterv}, nullptr, parts);
  call.choose_plan(plans, 0, false);
  REQUIRE(std::string(call.chosen->algorithm->name) == "hierarchical");
  CHECK(call.chosen->plan.work_blocks > 1);
  CHECK(call.chosen->plan.work_blocks * call.chunk <= 4 * MiB);
}

TEST_CASE("rounds grow with the logarithm of the ranks, and bytes stay at their bound", "[sim]") {
  const Rank ranks = GENERATE(16U, 256U);
  const auto log = static_cast<std::size_t>(std::bit_width(ranks - 1));
  Survey survey(ranks, 8);
  CHECK(survey.join_rounds() == 2 * log);
  CHECK(survey.run(8).rounds <= log);
  const Survey::Figures bulk = survey.run(MiB);
  CHECK(bulk.rank_bytes <= 2 * MiB);
  CHECK(bulk.host_bytes <= 2 * MiB + 64 * KiB);
  CHECK(bulk.host_bytes >= MiB);
}

}  // namespace
}  // namespace sharp::sim
