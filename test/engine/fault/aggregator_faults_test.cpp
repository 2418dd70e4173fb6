// Aggregators that fail, and members that fail while aggregators do not.

#include "sim/offload_scenario.hpp"
#include "support/plans.hpp"
#include "support/scarcity.hpp"

namespace sharp::sim {
namespace {

// How many events these take.
std::uint64_t count_events(Simulation& world, const Works& works) {
  const Time deadline = world.network().now() + 60s;
  std::uint64_t events = 0;
  while (!std::ranges::all_of(works, &Work::done) && world.network().step(deadline)) ++events;
  return events;
}

// Stops at a random point of work that takes about so many.
void run_some_of(Simulation& world, std::uint64_t events) {
  const Time deadline = world.network().now() + 1s;
  for (events = world.network().random(events); events > 0; --events) {
    if (!world.network().step(deadline)) return;
  }
}

// Starts a sum, and stops in the middle of it. For half of the seeds, it is the group's first.
Works interrupt_sum(Simulation& world, const Works& joins, std::uint64_t seed) {
  const Terms sum = random_sum(world.network(), joins.size());
  const Works earlier = world.start_all(seed % 4 < 2 ? joins : world.join(), sum);
  const std::uint64_t events = count_events(world, earlier);
  require_success(world, earlier);
  const Works works = world.start_all(joins, sum);
  run_some_of(world, events);
  return works;
}

void require_no_blame(Simulation& world, const Works& works) {
  REQUIRE(aggregator_warnings(world) == std::vector<std::string>());
  for (const Work* work : works) REQUIRE_THAT(work->text, !contains("aggregator"));
}

enum class Mishap : std::uint8_t { killed, stopped, cut_off, cut_off_from_one };

void befall(Simulation& world, std::uint32_t daemon, Mishap mishap) {
  const auto node = static_cast<Rank>(world.network().random(world.size()));
  switch (mishap) {
    case Mishap::killed: return world.daemons().kill(daemon);
    case Mishap::stopped: return world.daemons().set_stopped(daemon, true);
    case Mishap::cut_off: return world.daemons().cut_off(daemon);
    case Mishap::cut_off_from_one:
      return world.daemons().cut_off(daemon, world.network()[node].host);
  }
}

TEST_CASE("an aggregator that fails at any moment costs time and one warning, and no bit",
          "[sim][aggregators]") {
  std::size_t interrupted = 0;
  for (const std::uint64_t seed : offload_seeds(16)) {
    const auto mishap = static_cast<Mishap>(seed % 4);
    CAPTURE(seed, mishap);
    Simulation world(random_hosts(seed, 2), always_offload(seed / 4));
    Network& network = world.network();
    const Works joins = world.join();
    const Works fresh = world.join();
    // A rank that has finished then helps nobody.
    if (network.random(2) == 0) world.poll_only_for_work();

    Reduction reduction(network.random(2) == 0 ? DataType::float32 : DataType::bfloat16,
                        ReduceOp::sum, 30000 + network.random(40000), world.size());
    const std::uint64_t events = count_events(world, reduction.start(world, joins, false));
    const std::uint64_t expected = reduction.finish(world);

    const Works& group = network.random(4) == 0 ? fresh : joins;
    const auto victim = static_cast<std::uint32_t>(network.random(2));
    const Works works = reduction.start(world, group, network.random(4) > 0);
    run_some_of(world, events);
    befall(world, victim, mishap);
    REQUIRE(world.finish(works, mishap == Mishap::killed ? 3s : 14s));
    REQUIRE(reduction.finish(world) == expected);
    interrupted += aggregator_warnings(world).size();

    for (int calls = 0; calls == 0 || aggregator_warnings(world).empty(); ++calls) {
      REQUIRE(calls < 40);
      REQUIRE(reduction.run(world, group, true) == expected);
    }
    world.daemons().set_stopped(victim, false);
    require_use_of(world, group, {1 - victim});
    require_one_warning(world, victim);
  }
  CHECK(interrupted > 0);
}

TEST_CASE("chunks with stripes give the bits of plain ones, also if an aggregator fails",
          "[sim][aggregators]") {
  std::size_t interrupted = 0;
  for (const std::uint64_t seed : offload_seeds(4)) {
    CAPTURE(seed);
    const Rank per_host = seed % 2 == 0 ? 1 : 2;
    NetworkOptions options = random_hosts(seed, 0);
    options.hosts = test::even_hosts(per_host == 1 ? 5 : 8, per_host);
    options.remote.byte_ps = 2000;
    const Arguments call{Collective::allreduce, DataType::float32, ReduceOp::sum, 0,
                         per_host * (100003 + seed % 1000)};
    Reduction reduction(call.type, call.op, call.count, options.hosts.size());
    const auto stripes_of = [&](const Works& joins) {
      const PlanCache& plans = joins.front()->group->plans();
      return plans.stripes(plans.find(call), call);
    };
    Simulation plain(options, always_offload(0));
    const Works plain_joins = plain.join();
    REQUIRE(stripes_of(plain_joins) == 1);
    const std::uint64_t expected = reduction.run(plain, plain_joins, false);

    options.aggregators = 3 + seed / 2 % 2 * 2;
    Simulation world(options, always_offload(0));
    if (seed % 3 == 0) vary_aggregators(world);
    const Works joins = world.join();
    REQUIRE(stripes_of(joins) > 1);
    const std::uint64_t events = count_events(world, reduction.start(world, joins, false));
    REQUIRE(reduction.finish(world) == expected);
    REQUIRE(world.daemons().reduced_bytes() > call.bytes() / 8);

    const Works works = reduction.start(world, joins, true);
    run_some_of(world, events);
    befall(world, 0, static_cast<Mishap>(seed % 4));
    REQUIRE(world.finish(works, 14s));
    REQUIRE(reduction.finish(world) == expected);
    interrupted += aggregator_warnings(world).size();
  }
  CHECK(interrupted > 0);
}

TEST_CASE("a host that is cut off from an aggregator tells the others before the call's time-out",
          "[sim][aggregators]") {
  for (const std::uint64_t seed : offload_seeds(4)) {
    CAPTURE(seed);
    NetworkOptions options = random_hosts(seed, 2);
    options.hosts = test::even_hosts(seed % 2 == 0 ? 4 : 10, 1);
    options.remote.byte_ps = 2000;
    Simulation world(options, [&](Rank rank, Settings& settings) {
      always_offload(0)(rank, settings);
      settings.timeout = Daemons::kKeepalive - 1s;
    });
    // A chunk then has more rounds than a window, so the others hold some back.
    for (const std::uint32_t daemon : {0U, 1U}) {
      world.daemons()[daemon].most_window = 1;
      world.daemons()[daemon].megabits *= 16;
    }
    const Works joins = world.join();
    const Terms sum{FI_ALLREDUCE, world.size(), 300000};
    require_success(world, world.start_all(joins, sum));
    befall(world, 0, Mishap::cut_off_from_one);
    const Works works = world.start_all(joins, sum);
    REQUIRE(world.finish(works, Daemons::kKeepalive));
    require_success(world, works);
    require_one_warning(world, 0);
  }
}

TEST_CASE("queued calls outlast the loss of one aggregator after another", "[sim][aggregators]") {
  for (const std::uint64_t seed : offload_seeds(3)) {
    CAPTURE(seed);
    Simulation world(random_hosts(seed, 3), always_offload(seed));
    Network& network = world.network();
    vary_aggregators(world);
    const Works joins = world.join();
    Works works = world.start_all(joins, random_sum(network, world.size()));
    const std::uint64_t events = count_events(world, works);
    for (int i = 0; i < 3; ++i) {
      append(works, world.start_all(joins, random_sum(network, world.size())));
    }
    for (std::uint32_t daemon = 0; daemon < 3; ++daemon) {
      run_some_of(world, events);
      befall(world, daemon, static_cast<Mishap>(network.random(4)));
    }
    REQUIRE(world.finish(works, 120s));
    require_success(world, works);
    CHECK(aggregator_warnings(world).size() <= 3);
  }
}

TEST_CASE("an aggregator that cannot be used is a warning, or an error if it is required",
          "[sim][aggregators]") {
  const bool is_required = GENERATE(false, true);
  const std::string reason = GENERATE("Connection refused", "refuses: it is full",
                                      "has not answered", "not the same process for all hosts");
  CAPTURE(is_required, reason);
  NetworkOptions options = random_hosts(reason.size(), 2);
  options.hosts = test::even_hosts(6, 2);
  Simulation world(options, always_offload(0, is_required ? aggregation::Mode::require
                                                          : aggregation::Mode::automatic));
  if (reason.starts_with("Connection")) world.daemons().kill(1);
  if (reason.starts_with("refuses")) world.daemons()[1].refusal = "it is full";
  if (reason.starts_with("has not")) world.daemons().cut_off(1, 2);
  if (reason.starts_with("not the same")) world.daemons()[1].misled_host = 1;

  const Works works = world.start_all(world.join(), Terms{FI_ALLREDUCE, 6, 9000});
  REQUIRE(world.finish(works, 10s));
  if (is_required) {
    CHECK(require_right_or(world, works, reason) == works.size());
    CHECK_THAT(works.front()->text, contains("require") && contains(Daemons::address(1).text()));
  } else {
    require_success(world, works);
    require_one_warning(world, 1, reason);
    CHECK(world.daemons().reduced_bytes(0) > 0);
  }
  CHECK(world.daemons().reduced_bytes(1) == 0);
}

TEST_CASE(
    "where aggregators are required, the call that loses the last one ends well, and no other",
    "[sim][aggregators]") {
  Simulation world(random_hosts(2, 1), always_offload(1, aggregation::Mode::require));
  const Works joins = world.join();
  const Terms sum{FI_ALLREDUCE, world.size(), 90000};
  require_success(world, world.start_all(joins, sum));
  world.daemons().kill(0);
  require_success(world, world.start_all(joins, sum));
  // It may take a call to find out about each session.
  Works works;
  for (int calls = 0; calls < 4; ++calls) append(works, world.start_all(joins, sum));
  REQUIRE(world.finish(works, 10s));
  require_right_or(world, works, Daemons::address(0).text());
  CHECK_THAT(works.back()->text, contains("none is left"));
}

void be_late(Duration delay, std::uint64_t seed) {
  CAPTURE(seed);
  NetworkOptions options = random_hosts(seed, 3);
  options.hosts = {0, 1, 2};
  Simulation world(options, always_offload(seed / 4));
  const Works joins = world.join();
  const auto late = static_cast<Rank>(world.network().random(3));
  Works works;
  if (seed % 2 == 0) {
    works = interrupt_sum(world, joins, seed);
    world.set_stopped(late, true);
    world.run_for(delay);
    world.set_stopped(late, false);
  } else {
    const Terms sum = random_sum(world.network(), 3);
    if (seed % 4 < 2) require_success(world, world.start_all(joins, sum));
    for (const Work* join : joins) {
      if (join->node != late) works.push_back(&world.start(*join, sum));
    }
    world.run_for(delay);
    works.push_back(&world.start(*joins[late], sum));
  }
  require_success(world, works);
  require_use_of(world, joins, {0, 1, 2});
  require_no_blame(world, works);
  for (const Rank node : world.everybody()) {
    for (const std::string& warning : world.warnings(node)) {
      CHECK_THAT(warning, contains(fmt::format("rank {}, which", late)));
    }
  }
}

TEST_CASE("a member that is late, before a call or in it, costs no aggregator",
          "[sim][aggregators]") {
  for (const std::uint64_t seed : offload_seeds(4)) be_late(12s, seed);
}

TEST_CASE("nor does a member that is late for an hour", "[huge]") {
  for (const std::uint64_t seed : offload_seeds(2)) be_late(1h, seed);
}

TEST_CASE("a member that dies, cancels or closes is named, and no aggregator is",
          "[sim][aggregators]") {
  std::size_t failures = 0;
  for (const std::uint64_t seed : offload_seeds(12)) {
    CAPTURE(seed);
    Simulation world(random_hosts(seed, 1 + seed % 5), always_offload(seed / 12 + seed));
    const Works joins = world.join();
    const auto victim = static_cast<Rank>(world.network().random(world.size()));
    Works works = interrupt_sum(world, joins, seed);
    // If the victim's sum has ended, the others' barriers fail.
    Works last;
    for (const Work* join : joins) {
      if (join->node != victim || seed % 3 == 1) last.push_back(&world.start(*join, Arguments{}));
    }
    if (seed % 3 == 0) world.kill(victim);
    if (seed % 3 == 1 && !world.engine(victim).cancel_collective(works[victim])) {
      REQUIRE(world.engine(victim).cancel_collective(last[victim]));
    }
    if (seed % 3 == 2) world.engine(victim).leave(*joins[victim]->group);
    world.wake(victim);

    append(works, last);
    REQUIRE(world.finish(works, 5s));
    failures += require_right_or(world, works, rank_text(victim));
    // Long enough for whatever is on its way to reach the buffers, which have been freed.
    world.run_for(500ms);
    require_no_blame(world, works);
  }
  CHECK(failures > 0);
}

TEST_CASE("members that disagree are told on what, and no aggregator is blamed",
          "[sim][aggregators]") {
  for (const std::uint64_t seed : offload_seeds(12)) {
    // With many aggregators, the hosts exchange no data that could show it.
    Simulation world(random_hosts(seed, seed % 2 == 0 ? 1 : 9), always_offload(seed / 2));
    Network& network = world.network();
    const Works joins = world.join();
    const Arguments usual{Collective::allreduce, DataType::uint32, ReduceOp::sum, 0, 9000};
    Arguments odd = usual;
    if (seed % 3 == 0) odd.count = network.random(2) == 0 ? 9001 : 1 + network.random(8000);
    if (seed % 3 == 1) odd.op = ReduceOp::max;
    if (seed % 3 == 2) odd = {};
    const auto odd_rank = static_cast<Rank>(network.random(world.size()));
    CAPTURE(seed, odd.describe(), odd_rank);

    if (network.random(4) > 0) require_success(world, world.start_all(joins, usual));
    Works works;
    for (const Work* join : joins) {
      works.push_back(&world.start(*join, join->node == odd_rank ? odd : usual));
    }
    REQUIRE(world.finish(works, 5s));
    REQUIRE(require_right_or(world, works, fmt::format("{} differs", usual.difference(odd))) ==
            works.size());
    require_no_blame(world, works);
  }
}

TEST_CASE("whichever allocation fails in an offloaded call, its result is right or an error",
          "[sim][aggregators]") {
  std::size_t failures = 0;
  for (const std::uint64_t seed : seeds(10)) {
    CAPTURE(seed);
    NetworkOptions options = random_hosts(seed, 2);
    options.hosts = {0, 1, 2};
    // A member whose call is refused is merely late, so only the time-out ends that wait.
    Simulation world(options, [&](Rank rank, Settings& settings) {
      always_offload(seed)(rank, settings);
      settings.timeout = 6s;
    });
    const Works joins = world.join();
    const Terms sum{FI_ALLREDUCE, 3, 9000, 0, tools::Exercise::Placement::same_pointer};
    const Works works = world.start_all(joins, sum);
    test::scarcity() = {.allowed = world.network().random(200), .to_fail = 1};
    const bool has_finished = world.finish(works);
    test::scarcity() = {};
    REQUIRE(has_finished);
    failures += require_right_or(world, works, "");
  }
  CHECK(failures > 0);
}

}  // namespace
}  // namespace sharp::sim
