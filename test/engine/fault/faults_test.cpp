// A rough network; members that die, close, stop or are cut off; and memory that runs out.

#include <bit>

#include "sim/scenario.hpp"
#include "support/plans.hpp"
#include "support/scarcity.hpp"

namespace sharp::sim {
namespace {

std::vector<Rank> all_but(const Simulation& world, Rank victim) {
  std::vector<Rank> others = world.everybody();
  std::erase(others, victim);
  return others;
}

Duration random_moment(Network& network) {
  return Duration(network.random(std::uint64_t{1} << (12 + network.random(12))));
}

TEST_CASE("random collectives are right under delay, reordering and back-pressure", "[sim]") {
  for (const std::uint64_t seed : seeds(40)) {
    CAPTURE(seed);
    Simulation world(random_network(seed, 1), random_algorithms(seed));
    const Works first = world.join();
    const Works second = world.join();
    Works works = start_random_work(world, first, 4);
    append(works, start_random_work(world, second, 4));
    require_success(world, works);
  }
}

TEST_CASE("each algorithm is right for the small cases that have caught others out", "[sim]") {
  for (Rank ranks = 3; ranks <= 9; ++ranks) {
    for (const Collective collective : {Collective::allreduce, Collective::broadcast}) {
      for (const Algorithm& algorithm : algorithms(collective)) {
        CAPTURE(ranks, algorithm.name);
        Simulation world(random_network(ranks, ranks, ranks), [&](Rank, Settings& settings) {
          settings.algorithm_rules = {{.collective = collective, .algorithm = &algorithm}};
        });
        const Works joins = world.join();
        // Two doubles in place; and uneven counts from every root, between guards.
        Works works;
        const Arguments sum{Collective::allreduce, DataType::float64, ReduceOp::sum, 0, 2};
        std::vector<std::array<double, 2>> pairs(ranks);
        for (const Work* join : joins) {
          pairs[join->node] = {1.0, 1.0 * join->node};
          works.push_back(&world.start_in_place(*join, sum, pairs[join->node].data()));
        }
        for (Rank root = 0; collective == Collective::broadcast && root < ranks; ++root) {
          append(works, world.start_all(joins, Terms{FI_BROADCAST, ranks, 11 + 4099 * root, root}));
        }
        require_success(world, works);
        CHECK(std::ranges::count(pairs, std::array{1.0 * ranks, ranks * (ranks - 1) / 2.0}) ==
              ranks);
      }
    }
  }
}

TEST_CASE("a seed replays exactly, and another does not", "[sim]") {
  const auto fingerprint = [](std::uint64_t seed) {
    NetworkOptions options = random_network(5, 9);
    options.seed = seed;
    Simulation world(options);
    const Works works = start_random_work(world, world.join(), 6);
    world.run_for(100us);
    world.kill(3);
    REQUIRE(world.finish(works));
    return world.network().fingerprint();
  };
  CHECK(fingerprint(1) == fingerprint(1));
  CHECK(fingerprint(1) != fingerprint(4));
}

TEST_CASE("survivors name a member that dies or closes within 5 s, and carry on", "[sim]") {
  std::size_t failures = 0;
  for (const std::uint64_t seed : seeds(90)) {
    CAPTURE(seed);
    Simulation world(random_network(seed, 3), random_algorithms(seed));
    const auto victim = static_cast<Rank>(world.network().random(world.size()));
    const Works joins = world.join();
    const Works bystanders = world.join(all_but(world, victim));
    const Works works = start_random_work(world, joins, 4);
    const Works others = start_random_work(world, bystanders, 2);
    world.run_for(random_moment(world.network()));
    seed % 4 == 0 ? world.close_endpoint(victim) : world.kill(victim);

    Works last;
    for (const Rank node : all_but(world, victim)) {
      last.push_back(&world.start(*joins[node], Arguments{}));
    }
    REQUIRE(world.finish(last, 5s));
    failures += require_right_or(world, works, rank_text(victim));
    REQUIRE(require_right_or(world, last, rank_text(victim)) == last.size());
    require_success(world, others);
    require_success(world, start_random_work(world, world.join(all_but(world, victim)), 1));
  }
  CHECK(failures > 0);
}

TEST_CASE("members that exit as soon as they are done fail nobody", "[sim]") {
  for (const std::uint64_t seed : seeds(30)) {
    CAPTURE(seed);
    Simulation world(random_network(seed, 3), random_algorithms(seed));
    const Works joins = world.join();
    const Terms terms = random_terms(world.network(), world.size());
    const Work& late = *joins[world.network().random(world.size())];
    Works works;
    for (int tenths = 0; tenths < 200; ++tenths) {
      for (const Work* join : joins) {
        if (tenths == (join == &late ? 100 : 0)) works.push_back(&world.start(*join, terms));
      }
      world.run_for(100ms);
      for (const Work* work : works) {
        if (work->done) world.kill(work->node);
      }
    }
    require_success(world, works);
  }
}

TEST_CASE("a member that dies during a join is named by all within 5 s", "[sim]") {
  std::size_t failures = 0;
  for (const std::uint64_t seed : seeds(60)) {
    CAPTURE(seed);
    Simulation world(random_network(seed, 3));
    Network& network = world.network();
    const auto victim = static_cast<Rank>(network.random(world.size()));
    // It is known from an earlier group, or else dies after its first message at the soonest.
    std::uint64_t messages = 1 + network.random(8);
    if (seed % 2 == 0) {
      world.join();
      if (--messages == 0) world.kill(victim);
    }
    network.tap = [&](const Packet& packet) {
      if (packet.from == victim && --messages == 0) world.kill(victim);
    };
    Works joins;
    for (const Rank node : world.everybody()) {
      if (!network[node].is_gone) joins.push_back(&world.start_join(node, world.everybody()));
    }
    REQUIRE(world.finish(joins, 5s));
    failures += require_right_or(world, joins, rank_text(victim));

    // Where the join has ended well, the first collective does not.
    world.kill(victim);
    Works barriers;
    for (const Work* join : joins) {
      if (join->node != victim && join->succeeded()) {
        barriers.push_back(&world.start(*join, Arguments{}));
      }
    }
    REQUIRE(world.finish(barriers, 5s));
    REQUIRE(require_right_or(world, barriers, rank_text(victim)) == barriers.size());
    require_success(world, start_random_work(world, world.join(all_but(world, victim)), 1));
  }
  CHECK(failures > 0);
}

TEST_CASE("members that close or exit when their join fails do not hide its cause", "[sim]") {
  const bool exits = GENERATE(false, true);
  std::size_t split_joins = 0;
  for (const std::uint64_t seed : seeds(20)) {
    CAPTURE(exits, seed);
    Simulation world(random_network(seed, 4));
    Network& network = world.network();
    const auto victim = static_cast<Rank>(network.random(world.size()));
    // It dies in the last vote, so that the join can end well for some.
    world.join();
    const auto pass = static_cast<std::uint64_t>(std::bit_width(world.size() - 1));
    std::uint64_t messages = 2 * pass - 1 - network.random(2);
    network.tap = [&](const Packet& packet) {
      if (packet.from == victim && --messages == 0) world.kill(victim);
    };
    Works joins;
    for (const Rank node : world.everybody()) {
      joins.push_back(&world.start_join(node, world.everybody()));
    }
    joins.erase(joins.begin() + victim);
    REQUIRE(world.finish(joins, 5s));
    require_right_or(world, joins, rank_text(victim));

    Works barriers;
    for (const Work* join : joins) {
      if (join->succeeded()) {
        barriers.push_back(&world.start(*join, Arguments{}));
      } else if (exits) {
        world.kill(join->node);
      } else {
        world.engine(join->node).leave(*join->group);
      }
    }
    REQUIRE(world.finish(barriers, 5s));
    REQUIRE(require_right_or(world, barriers, rank_text(victim)) == barriers.size());
    if (!barriers.empty() && barriers.size() < joins.size()) ++split_joins;
  }
  CHECK(split_joins > 0);
}

TEST_CASE("members that close or exit when a collective fails do not hide its cause", "[sim]") {
  const bool exits = GENERATE(false, true);
  for (const std::uint64_t seed : seeds(10)) {
    CAPTURE(exits, seed);
    Simulation world(random_network(seed, 4), random_algorithms(seed));
    const auto victim = static_cast<Rank>(world.network().random(world.size()));
    Works joins = world.join();
    world.kill(victim);
    joins.erase(joins.begin() + victim);
    Works waiting = world.start_all(joins, Terms{FI_ALLREDUCE, world.size(), 3000});
    for (Duration time{}; time < 5s && !waiting.empty(); time += 1ms) {
      world.run_for(1ms);
      std::erase_if(waiting, [&](const Work* work) {
        if (!work->done) return false;
        REQUIRE_THAT(work->text, contains(rank_text(victim)));
        exits ? world.kill(work->node) : world.engine(work->node).leave(*work->group);
        return true;
      });
    }
    REQUIRE(waiting.empty());
  }
}

TEST_CASE("a member that has closed a failed group still gives the reason", "[sim]") {
  Simulation world({.hosts = {0, 0, 0, 0}, .remote = kVerbsCosts});
  const Works joins = world.join();
  // Rank 0 tells only these two, so rank 1 has to ask.
  for (const Rank node : {2U, 3U}) world.engine(node).leave(*joins[node]->group);
  const Terms gather{FI_GATHER, 4, 1, 0};
  Work& canceled = world.start(*joins[0], gather);
  REQUIRE(world.engine(0).cancel_collective(&canceled));
  world.wake(0);
  REQUIRE(world.finish({&canceled}));
  world.engine(0).leave(*joins[0]->group);

  world.start(*joins[1], gather);
  Work& broadcast = world.start(*joins[1], Terms{FI_BROADCAST, 4, 1, 0});
  REQUIRE(world.finish({&broadcast}, 5s));
  CHECK_THAT(broadcast.text, contains("rank 0 canceled collective 0"));
}

TEST_CASE("a member that closes an idle group is named", "[sim]") {
  Simulation world(random_network(1, 12));
  Works joins = world.join();
  world.engine(5).leave(*joins[5]->group);
  joins.erase(joins.begin() + 5);
  const Works barriers = world.start_all(joins, Arguments{});
  REQUIRE(world.finish(barriers, 5s));
  CHECK(require_right_or(world, barriers, "rank 5 has closed the group") == barriers.size());
}

TEST_CASE("a member that is late or stopped is not dead, and every warning names it", "[sim]") {
  const bool is_stopped = GENERATE(false, true);
  const bool has_timeout = GENERATE(false, true);
  Simulation world({.hosts = test::even_hosts(12, 2), .remote = kVerbsCosts},
                   [&](Rank, Settings& settings) {
                     if (has_timeout) settings.timeout = 90s;
                   });
  Works joins = world.join();
  const Work& late = *joins[7];
  std::erase(joins, &late);
  world.set_stopped(7, is_stopped);
  const Terms sum{FI_ALLREDUCE, 12, 3};
  Works works = world.start_all(joins, sum);
  const char* culprit =
      is_stopped ? "rank 7, which is not polling" : "rank 7, which has not called it";

  world.run_for(59s);
  for (const Work* work : works) CHECK(world.warnings(work->node).empty());
  world.run_for(30s);
  for (const Work* work : works) {
    CHECK_FALSE(work->done);
    REQUIRE(world.warnings(work->node).size() == 1);
    CHECK_THAT(world.warnings(work->node).front(), contains(culprit));
  }

  world.run_for(40s);
  world.set_stopped(7, false);
  works.push_back(&world.start(late, sum));
  REQUIRE(world.finish(works, 5s));
  CHECK(require_right_or(world, works, culprit) == (has_timeout ? works.size() : 0));
  if (has_timeout) CHECK(works.front()->status == Status::timed_out);
}

TEST_CASE("a host that is cut off is reported on both sides, and no sooner than the bound",
          "[sim]") {
  for (const std::uint64_t seed : seeds(6)) {
    CAPTURE(seed);
    NetworkOptions options = random_network(seed);
    options.hosts = test::even_hosts(9, 3);
    Simulation world(options, random_algorithms(seed));
    const Works works = world.start_all(world.join(), Terms{FI_ALLREDUCE, 9, 200000});
    world.run_for(200us);
    world.network().cut_off(1);
    world.run_for(Network::kCutoff - 1s);
    CHECK(std::ranges::none_of(works, &Work::done));
    REQUIRE(world.finish(works, 6s));
    CHECK(require_right_or(world, works, "is cut off") == works.size());
  }
}

TEST_CASE("canceling or closing at any moment ends the work on all members", "[sim]") {
  std::size_t failures = 0;
  for (const std::uint64_t seed : seeds(40)) {
    CAPTURE(seed);
    Simulation world(random_network(seed), random_algorithms(seed));
    const Works joins = world.join();
    const Works others = start_random_work(world, world.join(), 2);
    const Works works = start_random_work(world, joins, 4);
    world.run_for(random_moment(world.network()));
    const Work& chosen = *works[world.network().random(works.size())];
    if (seed % 2 == 0) {
      REQUIRE(world.engine(chosen.node).cancel_collective(&chosen) == !chosen.done);
    } else {
      world.engine(chosen.node).leave(*chosen.group);
    }
    world.wake(chosen.node);
    REQUIRE(world.finish(works, 5s));
    failures += require_right_or(world, works,
                                 rank_text(chosen.node) + (seed % 2 == 0 ? "canceled" : "closed"));
    require_success(world, others);
  }
  CHECK(failures > 0);
}

TEST_CASE("whichever allocation fails, each result is right or an error, and nothing hangs",
          "[sim]") {
  const std::size_t in_a_row = GENERATE(1U, 40U);
  std::size_t failures = 0;
  for (std::size_t allowed = 0;; allowed += 1 + allowed / 100) {
    CAPTURE(in_a_row, allowed);
    // A member whose call is refused is merely late, so only the time-out ends that wait.
    Simulation world(random_network(7, 3, 3),
                     [](Rank, Settings& settings) { settings.timeout = 6s; });
    test::scarcity() = {.allowed = allowed, .to_fail = in_a_row};
    Works joins;
    for (const Rank node : world.everybody()) {
      joins.push_back(&world.start_join(node, world.everybody()));
    }
    const bool has_joined = world.finish(joins);
    std::erase_if(joins, [](const Work* join) { return !join->succeeded(); });
    Works works = world.start_all(joins, Terms{FI_ALLREDUCE, 3, 9000});
    append(works, world.start_all(joins, Terms{FI_GATHER, 3, 2, 1}));
    const bool has_finished = world.finish(works);
    const bool was_spared = std::exchange(test::scarcity().to_fail, 0) == in_a_row;

    REQUIRE((has_joined && has_finished));
    failures += 3 - joins.size() + require_right_or(world, works, "");
    require_success(world, start_random_work(world, world.join({2, 1, 0}), 1));
    if (was_spared) break;
  }
  CHECK(failures > 100);
}

}  // namespace
}  // namespace sharp::sim
