// Allreduces in which aggregators share, while nothing fails.

#include <deque>

#include "sim/offload_scenario.hpp"
#include "sim/survey.hpp"
#include "support/plans.hpp"

namespace sharp::sim {
namespace {

using aggregation::Mode;

std::uint64_t offloaded_bytes(Simulation& world) {
  std::uint64_t bytes = 0;
  for (const Rank node : world.everybody()) {
    bytes += world.engine(node).aggregation_counters().offloaded_bytes;
  }
  return bytes;
}

TEST_CASE("sums through aggregators are right, among other calls and in several groups",
          "[sim][aggregators]") {
  for (const std::uint64_t seed : offload_seeds(10)) {
    CAPTURE(seed);
    const NetworkOptions options = random_hosts(seed, 1 + seed % 5);
    Simulation world(options, always_offload(seed / 5));
    Network& network = world.network();
    vary_aggregators(world);
    const Works joins = world.join();
    // In reverse, so that its hosts and teams are others.
    std::vector<std::size_t> ranks;
    for (const Rank node : world.everybody()) ranks.insert(ranks.begin(), node);
    std::deque<Work> subgroups;
    Works members;
    for (const std::size_t rank : ranks) {
      const auto node = static_cast<Rank>(rank);
      Group& group = world.engine(node).make_subgroup(*joins[node]->group, ranks, 1);
      members.push_back(&subgroups.emplace_back(Work{.node = node, .group = &group}));
    }

    Works works;
    for (const Works& group : {joins, members}) {
      append(works, world.start_all(group, random_sum(network, world.size())));
      append(works, world.start_all(group, Terms{FI_ALLREDUCE, world.size(), network.random(99)}));
      append(works, start_random_work(world, group, 1));
    }
    require_success(world, works);
    CHECK(aggregator_warnings(world).empty());
    CHECK(world.daemons().reduced_bytes() > 0);
    CHECK(offloaded_bytes(world) ==
          world.daemons().reduced_bytes() * (std::ranges::max(options.hosts) + 1));

    for (const Works& group : {joins, members}) {
      for (const Work* member : group) world.engine(member->node).leave(*member->group);
    }
    world.run_for(1s);
    CHECK(world.daemons().sessions() == 0);
  }
}

TEST_CASE("aggregators give the hosts' bits for every type and op", "[sim][aggregators]") {
  std::vector<std::pair<DataType, ReduceOp>> cases{{DataType::float32, ReduceOp::minloc},
                                                   {DataType::float64, ReduceOp::maxloc}};
  // Each op meets several types, and more with other seeds.
  for (const std::uint64_t seed : offload_seeds(2)) {
    for (std::size_t index = 0; index < kDataTypes; ++index) {
      const auto type = static_cast<DataType>(index);
      const auto op = static_cast<ReduceOp>((index + seed / 2) % kReduceOps);
      cases.emplace_back(type, seed % 2 == 0 && test::is_meaningful(type, op) ? op : ReduceOp::sum);
    }
    NetworkOptions options = random_hosts(seed, 2);
    options.hosts = {0, 1, 2};
    Simulation aided(options, always_offload(seed));
    Simulation unaided(options, always_offload(seed));
    for (const std::uint32_t daemon : {0U, 1U}) unaided.daemons().kill(daemon);
    const Works aided_joins = aided.join();
    const Works unaided_joins = unaided.join();
    for (const auto& [type, op] : std::exchange(cases, {})) {
      CAPTURE(seed, info(type).name, name(op));
      const std::uint64_t before = aided.daemons().reduced_bytes();
      Reduction reduction(type, op, 100 + aided.network().random(200), 3);
      CHECK(reduction.run(aided, aided_joins, aided.network().random(2) == 0) ==
            reduction.run(unaided, unaided_joins, false));
      CHECK(aided.daemons().reduced_bytes() > before);
    }
  }
}

TEST_CASE("the bits are the same whichever aggregators take part", "[sim][aggregators]") {
  for (const std::uint64_t seed : offload_seeds(4)) {
    NetworkOptions options = random_hosts(seed, 6);
    options.hosts = test::even_hosts(seed % 4 < 2 ? 6 : 10, seed % 4 < 2 ? 1 : 2);
    Reduction reduction(seed % 3 == 0 ? DataType::float32 : DataType::bfloat16, ReduceOp::sum,
                        50000 + seed % 1000, options.hosts.size());
    std::vector<std::uint64_t> results;
    for (const std::uint32_t reachable : {0U, 1U, 3U, 6U}) {
      CAPTURE(seed, reachable);
      Simulation world(options, always_offload(seed));
      for (std::uint32_t daemon = reachable; daemon < 6; ++daemon) world.daemons().kill(daemon);
      results.push_back(reduction.run(world, world.join(), reachable % 2 == 1));
      CHECK(results.back() == results.front());
      CHECK((world.daemons().reduced_bytes() > 0) == (reachable > 0));
      CHECK(aggregator_warnings(world).size() == (reachable < 6 ? 1 : 0));
    }
    // The values do show another order.
    Simulation other(options, always_offload(seed + 1));
    CHECK(reduction.run(other, other.join(), false) != results.front());
  }
}

TEST_CASE("reproducible mode gives the bits that it gives without aggregators",
          "[sim][aggregators]") {
  // On the last, the hosts are no subtrees of the ranks, so aggregators cannot help.
  const auto [ranks, per_host, can_help] =
      GENERATE(std::tuple(5U, 1U, true), std::tuple(8U, 2U, true), std::tuple(9U, 3U, false));
  CAPTURE(ranks, per_host);
  Reduction reduction(DataType::bfloat16, ReduceOp::sum, 100003, ranks);
  const auto run = [&](std::uint32_t aggregators, std::vector<std::uint64_t> hosts) {
    NetworkOptions options = random_hosts(1, aggregators);
    options.hosts = std::move(hosts);
    options.remote.byte_ps = 20000;
    Simulation world(options, [](Rank, Settings& settings) { settings.reproducible = true; });
    const std::uint64_t result = reduction.run(world, world.join(), true);
    return std::pair(result, world.daemons().reduced_bytes() > 0);
  };
  const std::uint64_t on_one_host = run(0, test::even_hosts(ranks, ranks)).first;
  CHECK(run(4, test::even_hosts(ranks, per_host)) == std::pair(on_one_host, can_help));
}

TEST_CASE("members that differ in their aggregators are refused at the join",
          "[sim][aggregators]") {
  const int difference = GENERATE(0, 1, 2, 3);
  CAPTURE(difference);
  Simulation world(random_hosts(3, 3), [&](Rank rank, Settings& settings) {
    aggregation::Options& options = settings.aggregation;
    if (rank != 1) return;
    if (difference == 0) options.aggregators.pop_back();
    if (difference == 1) options.aggregators.clear();
    if (difference >= 2) options.mode = difference == 2 ? Mode::require : Mode::off;
  });
  Works joins;
  for (const Rank node : world.everybody()) {
    joins.push_back(&world.start_join(node, world.everybody()));
  }
  REQUIRE(world.finish(joins, 5s));
  CHECK(require_right_or(world, joins, "FI_SHARP_AGGREGAT") == joins.size());
}

TEST_CASE("the cost model uses aggregators only where they gain", "[sim][aggregators]") {
  TransferCosts slow = kPeerCosts;
  slow.host_byte_ps = 20000;
  const auto survey = [&](Rank hosts, std::uint32_t aggregators, std::size_t bytes) {
    return Survey(hosts, 1, slow, aggregators).run(bytes);
  };
  CHECK(survey(8, 8, 64).offloaded_share == 0);
  CHECK(survey(2, 2, 4 * MiB).offloaded_share == 0);
  for (const std::size_t bytes : {4 * KiB, 64 * KiB, MiB}) {
    CAPTURE(bytes);
    CHECK(survey(8, 1, bytes).microseconds <= survey(8, 0, bytes).microseconds);
  }
}

TEST_CASE("with an aggregator for each host, each sends the vector once", "[huge]") {
  constexpr std::size_t kBytes = 16 * MiB;
  const auto [hosts, per_host, aggregators, least_gain] =
      GENERATE(std::tuple(8U, 1U, 8U, 1.55), std::tuple(8U, 1U, 4U, 1.25),
               std::tuple(8U, 1U, 1U, 1.0), std::tuple(4U, 3U, 4U, 1.35));
  CAPTURE(hosts, per_host, aggregators);
  TransferCosts slow = kPeerCosts;
  slow.host_byte_ps = 20000;
  const Survey::Figures aided = Survey(hosts * per_host, per_host, slow, aggregators).run(kBytes);
  const Survey::Figures unaided = Survey(hosts * per_host, per_host, slow).run(kBytes);
  CHECK(unaided.microseconds / aided.microseconds >= least_gain);
  CHECK(aided.host_bytes >= kBytes);
  CHECK((aided.host_bytes <= kBytes + kBytes / 100) == (aggregators == hosts));
}

TEST_CASE("aggregators gain on many hosts with fast links, and a few cost nothing", "[huge]") {
  constexpr std::size_t kBytes = 64 * MiB;
  TransferCosts fast = kVerbsCosts;
  fast.host_byte_ps = 80;
  const double unaided = Survey(32, 1, fast).run(kBytes).microseconds;
  for (const auto& [aggregators, least_gain] : {std::pair(32U, 1.7), {16U, 1.2}, {4U, 1.0}}) {
    CAPTURE(aggregators);
    CHECK(unaided / Survey(32, 1, fast, aggregators).run(kBytes).microseconds >= least_gain);
  }
}

}  // namespace
}  // namespace sharp::sim
