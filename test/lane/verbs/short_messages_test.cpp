// Short messages on the verbs lane, under real engines on fake devices.

#include <algorithm>
#include <deque>
#include <functional>
#include <random>
#include <utility>

#include "lane/verbs/fabric.hpp"
#include "support/catch.hpp"
#include "support/control_wire.hpp"
#include "support/deadline.hpp"

namespace sharp::test {
namespace {

struct ShortMessages : VerbsFabric {
  ShortMessages() { lanes = Settings().lanes; }
  ~ShortMessages() { CHECK(misuses == std::vector<std::string>()); }

  static std::uint64_t sent_on(LaneKind lane, Cluster& ranks) {
    return ranks[0].engine->lanes().traffic(lane, Direction::send).bytes;
  }
};

TEST_CASE_METHOD(ShortMessages, "by default 8 bytes go inline on verbs", "[verbs]") {
  Cluster ranks = cluster(2);
  const std::vector<Group*> groups = ranks.join();
  REQUIRE(ranks.sum_is_right(groups, 2));
  ranks.progress(50);
  const std::size_t wire_sends = ranks[0].wire_sends;
  sent_inline = receive_batches = 0;
  for (int call = 0; call < 160; ++call) REQUIRE(ranks.sum_is_right(groups, 2));
  CHECK(sent_on(LaneKind::verbs, ranks) == 161UL * 8);
  CHECK(ranks[0].wire_sends == wire_sends);
  CHECK(sent_inline == 2UL * 160);
  CHECK(receive_batches == 2UL * 160 / 16);
}

TEST_CASE_METHOD(ShortMessages,
                 "a threshold or an owner on RDMA diverts messages, and prices them so",
                 "[verbs]") {
  adjust = [is_set = GENERATE(true, false)](Rank, Settings& settings) {
    if (is_set) settings.verbs_threshold = 8 * KiB + 1;
    settings.verbs.owner_has_rdma = !is_set;
  };
  Cluster ranks = cluster(2, "doubling");
  const std::vector<Group*> groups = ranks.join();
  const std::size_t requests_of_join = requests;
  REQUIRE(ranks.sum_is_right(groups, 2048));
  CHECK(requests == requests_of_join);
  CHECK(sent_on(LaneKind::peer, ranks) == 8 * KiB);
  REQUIRE(ranks.sum_is_right(groups, 2049));
  CHECK(sent_on(LaneKind::verbs, ranks) == 2049UL * 4);

  const auto price = [](const Shape& shape, std::size_t bytes) {
    return find_algorithm("doubling")
        ->cost_models(shape)
        .front()
        .time(bytes, shape.transfer_size());
  };
  const auto price_on = [&](LaneKind lane, std::size_t bytes) {
    Shape shape = groups[0]->plans().shape();
    const Lane& carrier = ranks[0].engine->lanes()[lane];
    const TransferCosts costs = carrier.speed().applied_to(carrier.costs());
    shape.set_costs(costs, costs);
    return price(shape, bytes);
  };
  const std::vector<std::size_t> reversed{1, 0};
  for (const Group* group : {groups[0], &ranks[0].engine->make_subgroup(*groups[0], reversed, 1)}) {
    CHECK(price(group->plans().shape(), 8) == price_on(LaneKind::peer, 8));
    CHECK(price(group->plans().shape(), 64 * KiB) == price_on(LaneKind::verbs, 64 * KiB));
  }
  CHECK(price_on(LaneKind::peer, 8) > price_on(LaneKind::verbs, 8));
}

TEST_CASE_METHOD(ShortMessages, "all use verbs if any member's owner is not on RDMA", "[verbs]") {
  adjust = [](Rank rank, Settings& settings) { settings.verbs.owner_has_rdma = rank == 0; };
  Cluster ranks = cluster(2, "doubling");
  REQUIRE(ranks.sum_is_right(ranks.join(), 2));
  CHECK(sent_on(LaneKind::verbs, ranks) == 8);
}

TEST_CASE_METHOD(ShortMessages, "the inner provider is needed only while a connection is made",
                 "[verbs]") {
  Cluster ranks = cluster(2);
  const std::vector<Group*> groups = ranks.join();
  const auto needs_it_while_waiting = [&] {
    const Sum& first = ranks.start_sum(0, *groups[0], 2);
    ranks[0].engine->progress();
    const bool needs_it = ranks[0].engine->waits_on_setup_lane();
    ranks.await(ranks.start_sum(1, *groups[1], 2));
    ranks.await(first);
    return needs_it;
  };
  REQUIRE(ranks.sum_is_right(groups, 2));
  CHECK_FALSE(needs_it_while_waiting());
  ranks[0].engine->close_lanes();  // Which closes the connection.
  CHECK(needs_it_while_waiting());
  CHECK_FALSE(needs_it_while_waiting());
}

// Runs what others would do while the lock is released.
struct InterruptedLock {
  void unlock() const { meanwhile(); }
  void lock() {}
  std::function<void()> meanwhile;
};

TEST_CASE_METHOD(ShortMessages, "a caller that spins polls the device", "[verbs]") {
  Cluster ranks = cluster(2);
  const std::vector<Group*> groups = ranks.join();
  REQUIRE(ranks.sum_is_right(groups, 2));
  ranks.progress(50);

  Engine& engine = *ranks[0].engine;
  Backoff backoff(ranks[0].platform);
  InterruptedLock lock;
  Spinner<InterruptedLock> spinner(lock, backoff, engine.takeovers());
  Sum& sum = ranks.prepare_sum(*groups[0], 2);
  const Sum* other = nullptr;
  const auto start_other = [&] {
    if (other == nullptr) other = &ranks.start_sum(1, *groups[1], 2);
  };
  const auto run = [&](std::function<void()> meanwhile) {
    lock.meanwhile = std::move(meanwhile);
    return engine.run(*groups[0], sum.call.bind(sum.input.data(), sum.output.data()).value(),
                      static_cast<Outcome*>(&sum), &spinner);
  };

  SECTION("and finishes in the call") {
    REQUIRE(run(start_other) == Engine::Run::finished);
    sum.done = true;
  }
  SECTION("for a while") {
    CHECK(run([] {}) == Engine::Run::pending);
  }
  SECTION("until another thread takes over") {
    CHECK(run([&] { engine.progress(); }) == Engine::Run::pending);
  }
  start_other();
  ranks.await(*other);
  ranks.await(sum);
  CHECK(sum.is_right(2));
  CHECK(other->is_right(2));
}

// Counts how often each message arrives.
struct Tally final : MessageSink {
  void deliver(Message& message) override {
    ++times.at(message.header.words[0]);
    message.release();
  }
  std::vector<int> times = std::vector<int>(600);
};

TEST_CASE_METHOD(ShortMessages, "inline messages arrive once through failures and evictions",
                 "[verbs]") {
  FakePlatform platform;
  ControlWire wire;
  StableMemory stable;
  Tracer tracer(platform);
  std::deque<verbs::VerbsLane> ends;
  for (int end = 0; end < 2; ++end) {
    ends.emplace_back(
        make_verbs(devices), options,
        verbs::VerbsLane::Surroundings{&platform, &tracer, &stable, [] { return nullptr; }, {}});
  }
  Link& link = ends[0].link({0, 0, ends[1].address(), &wire.link(0, 1)});
  Tally tally;
  const auto poll = [&] {
    for (const std::size_t end : {0U, 1U}) {
      wire.deliver(end, ends[end]);
      ends[end].poll(tally);
    }
  };

  lost_ack_odds = 25;
  std::mt19937_64 random(GENERATE(1U, 2U));
  Completion sends;
  for (std::uint64_t number = 0; number < tally.times.size(); ++number) {
    REQUIRE(link.send({{number, 0}}, bytes_of(number), SendHint::fresh, sends) == Status::ok);
    if (random() % 16 == 0) ends[random() % 2].announce_closing();  // As an eviction does.
    if (number % 3 == 2) poll_until(poll, [&] { return sends.pending == 0; });
  }
  for (int round = 0; round < 100; ++round) poll();
  CHECK(sends.status == Status::ok);
  CHECK(std::ranges::all_of(tally.times, [](int times) { return times == 1; }));
  CHECK(ends[0].counters().failures > 5);
}

TEST_CASE("a rank that closes as soon as it has finished loses no message", "[verbs]") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    ShortMessages fabric;
    Cluster ranks = fabric.cluster(4, "doubling", seed);
    const std::vector<Group*> groups = ranks.join();
    if (seed % 4 != 0) REQUIRE(ranks.sum_is_right(groups, 2));
    std::vector<const Sum*> sums;
    for (Rank rank = 0; rank < 4; ++rank) sums.push_back(&ranks.start_sum(rank, *groups[rank], 2));
    std::mt19937_64 random(seed);
    poll_until(
        [&] {
          const auto rank = static_cast<Rank>(random() % 4);
          std::unique_ptr<Engine>& engine = ranks[rank].engine;
          if (engine) engine->progress();
          if (!engine || !sums[rank]->done) return;
          engine->close_lanes();
          engine.reset();
        },
        [&] { return std::ranges::all_of(sums, &Sum::done); });
    for (const Sum* sum : sums) REQUIRE(sum->is_right(4));
  }
}

}  // namespace
}  // namespace sharp::test
