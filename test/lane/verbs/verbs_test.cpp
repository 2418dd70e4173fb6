// The verbs lane on fake devices: under real engines, and then its ports and its cache alone.

#include <set>

#include "lane/verbs/fabric.hpp"
#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "support/messages.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;
using Device = FakeFabric::Device;

struct Fabric : VerbsFabric {
  void check_clean() const {
    CHECK(misuses == std::vector<std::string>());
    CHECK(live_objects() == 0);
  }
};

TEST_CASE_METHOD(Fabric, "long transfers are chunked, striped and selectively signaled",
                 "[verbs]") {
  devices.push_back({.name = "fake1"});
  {
    Cluster ranks = cluster(2);
    const std::vector<Group*> groups = ranks.join();
    REQUIRE(ranks.sum_is_right(groups, MiB));
    CHECK(bytes_written["fake0"] == 4 * MiB);
    CHECK(bytes_written["fake1"] == 4 * MiB);
    CHECK(signaled < requests * 2 / 3);
    CHECK(sent_inline > 0);

    // Groups share the connection, and the staging buffers.
    const LaneCounters warm = counters(ranks, 0);
    REQUIRE(ranks.sum_is_right(ranks.join(), 300));
    CHECK(warm.connections == 1);
    CHECK(counters(ranks, 0).connections == 1);
  }
  check_clean();
}

TEST_CASE_METHOD(Fabric, "a pool of two serves many peers, with fresh PSNs", "[verbs]") {
  options.max_connections = 2;
  const char* algorithm = GENERATE("flat", "flat-split", "halving", "tree", "ring");
  {
    Cluster ranks = cluster(8, algorithm, GENERATE(1U, 2U, 3U));
    const std::vector<Group*> groups = ranks.join();
    for (const std::size_t count : {1U, 2000U, 300000U, 5U}) {
      REQUIRE(ranks.sum_is_right(groups, count));
    }
    CHECK(queue_pairs() <= 16);
    CHECK((counters(ranks, 0).evictions > 0) == (algorithm != std::string("ring")));
    CHECK(std::set(psns.begin(), psns.end()).size() >= psns.size() * 99 / 100);
  }
  check_clean();
}

TEST_CASE_METHOD(Fabric, "the connection that was used longest ago is evicted", "[verbs]") {
  options.max_connections = 2;
  Cluster ranks = cluster(4);
  for (const Rank peer : {1U, 2U, 1U, 3U, 1U}) {
    const std::vector<Group*> pair = ranks.join({0, peer});
    const Sum& first = ranks.start_sum(0, *pair[0], 1);
    ranks.await(ranks.start_sum(peer, *pair[1], 1));
    ranks.await(first);
  }
  CHECK(counters(ranks, 0).evictions == 1);
  CHECK(counters(ranks, 1).connections == 1);
}

TEST_CASE_METHOD(Fabric, "peers that do not poll cannot hold the whole pool", "[verbs]") {
  options.max_connections = 2;
  Cluster ranks = cluster(4);
  const std::array pairs{ranks.join({0, 1}), ranks.join({0, 2}), ranks.join({0, 3})};
  ranks[1].stopped = ranks[2].stopped = true;
  std::vector<const Sum*> sums;
  for (const auto& pair : pairs) sums.push_back(&ranks.start_sum(0, *pair[0], 5000));
  const auto run_until = [&](const Sum& sum) {
    poll_until(
        [&] {
          ranks.progress(20);
          ranks[0].platform.time += 10ms;
        },
        [&] { return sum.done; });
    CHECK(sum.is_right(2));
  };
  run_until(ranks.start_sum(3, *pairs[2][1], 5000));

  ranks[1].stopped = ranks[2].stopped = false;
  for (const Rank late : {1U, 2U}) ranks.start_sum(late, *pairs[late - 1][1], 5000);
  for (const Sum* sum : sums) run_until(*sum);
}

TEST_CASE_METHOD(Fabric, "a request whose acknowledgement is lost is not carried out twice",
                 "[verbs]") {
  devices.push_back({.name = "fake1"});
  lost_ack_odds = 25;
  {
    Cluster ranks = cluster(4, GENERATE("ring", "flat-split"), GENERATE(1U, 2U, 3U));
    const std::vector<Group*> groups = ranks.join();
    for (const std::size_t count : {1U, 2000U, 1500000U, 5U, 400000U}) {
      REQUIRE(ranks.sum_is_right(groups, count));
    }
    CHECK(counters(ranks, 0).failures > 0);
    CHECK(bytes_written["fake0"] + bytes_written["fake1"] == 1900000UL * 4 * 6);
  }
  check_clean();
}

TEST_CASE_METHOD(Fabric, "a network that carries nothing gives errors, and can recover",
                 "[verbs]") {
  options.recovery_time = 50ms;
  Cluster ranks = cluster(2);
  const std::vector<Group*> groups = ranks.join();
  const std::size_t count = GENERATE(1U, 100000U);
  drops_everything = true;
  for (const Sum* sum :
       {&ranks.start_sum(0, *groups[0], count), &ranks.start_sum(1, *groups[1], count)}) {
    ranks.await(*sum);
    CHECK(sum->status == Status::unreachable);
  }
  drops_everything = false;
  CHECK(ranks.sum_is_right(ranks.join(), count));
}

TEST_CASE_METHOD(Fabric, "canceling revokes remote access, and spares other groups", "[verbs]") {
  {
    Cluster ranks = cluster(2);
    const std::vector<Group*> doomed = ranks.join();
    const std::vector<Group*> spared = ranks.join();
    REQUIRE(ranks.sum_is_right(spared, 1));
    std::vector<const Sum*> sums;
    for (const Rank rank : {0U, 1U}) {
      for (Group* group : {doomed[rank], spared[rank]}) {
        sums.push_back(&ranks.start_sum(rank, *group, 2000000));
      }
    }
    ranks.progress(GENERATE(range(0U, 40U, 3U)));
    ranks[0].engine->leave(*doomed[0]);
    for (const Sum* sum : sums) ranks.await(*sum);
    CHECK(sums[0]->status == Status::canceled);
    CHECK(sums[2]->status != Status::ok);
    CAPTURE(sums[1]->text, sums[3]->text);
    CHECK(sums[1]->is_right(2));
    CHECK(sums[3]->is_right(2));
  }
  check_clean();
}

TEST_CASE("canceling at any point of a handshake leaves the links usable", "[verbs]") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Fabric fabric;
    Cluster ranks = fabric.cluster(3, "flat-split", seed);
    const std::vector<Group*> doomed = ranks.join();
    const std::vector<Group*> spared = ranks.join();
    std::vector<const Sum*> sums;
    for (const Rank rank : {0U, 1U, 2U}) {
      sums.push_back(&ranks.start_sum(rank, *doomed[rank], 9000));
    }
    ranks.progress(seed % 16);
    ranks[1].engine->leave(*doomed[1]);
    for (const Sum* sum : sums) ranks.await(*sum);
    CAPTURE(seed);
    REQUIRE(ranks.sum_is_right(spared, 9000));
  }
}

TEST_CASE("whichever verbs call fails, the result is right or an error, and nothing leaks",
          "[verbs]") {
  std::size_t errors = 0;
  for (std::size_t call = 1;; ++call) {
    Fabric fabric;
    fabric.failing_call = call;
    try {
      Cluster ranks = fabric.cluster(2);
      const std::vector<Group*> groups = ranks.join();
      const std::array sums{&ranks.start_sum(0, *groups[0], 30000),
                            &ranks.start_sum(1, *groups[1], 30000)};
      for (const Sum* sum : sums) {
        ranks.await(*sum);
        CAPTURE(call);
        REQUIRE((sum->status != Status::ok || sum->is_right(2)));
        errors += sum->status != Status::ok ? 1 : 0;
      }
    } catch (const std::runtime_error&) {  // The lane did not open, or its trial failed.
      ++errors;
    }
    fabric.check_clean();
    if (fabric.calls < call) break;
  }
  CHECK(errors > 10);
}

TEST_CASE_METHOD(Fabric, "a completion queue that fails gives errors, not a wait", "[verbs]") {
  Cluster ranks = cluster(2);
  const std::vector<Group*> groups = ranks.join();
  REQUIRE(ranks.sum_is_right(groups, 3));
  overruns_queues = true;
  for (const Sum* sum : {&ranks.start_sum(0, *groups[0], 3), &ranks.start_sum(1, *groups[1], 3)}) {
    ranks.await(*sum);
    CHECK_THAT(sum->text, contains("cannot read its completion queue"));
  }
  overruns_queues = false;
}

TEST_CASE("no damage to a handshake makes a wrong sum, or a misuse of a device", "[verbs]") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Fabric fabric;
    {
      Cluster ranks = fabric.cluster(2, nullptr, seed);
      const std::vector<Group*> groups = ranks.join();
      const std::array sums{&ranks.start_sum(0, *groups[0], 30000),
                            &ranks.start_sum(1, *groups[1], 30000)};
      std::mt19937_64 random(seed);
      for (int round = 0; round < 300; ++round) {
        ranks.progress();
        for (const Message& message : ranks[0].in_flight) {
          if (message.size != sizeof(verbs::Handshake) || random() % 4 != 0) continue;
          std::vector<std::byte> copy = payload_of(message);
          copy[random() % copy.size()] = static_cast<std::byte>(random());
          if (random() % 4 == 0) copy.resize(random() % copy.size());
          ranks[0].engine->lanes()[LaneKind::verbs].on_control(*message.from, copy);
        }
      }
      for (const Sum* sum : sums) {
        REQUIRE((!sum->done || sum->status != Status::ok || sum->is_right(2)));
      }
    }
    fabric.check_clean();
  }
}

TEST_CASE_METHOD(Fabric, "each end picks its own port and GID", "[verbs]") {
  const auto chosen = [&] {
    const auto library = make_verbs(devices);
    std::string names;
    for (const verbs::Port& port : verbs::choose_ports(*library, options)) {
      names += fmt::format("{}/{} ", port.name, port.gid.gid_index);
    }
    return names;
  };
  constexpr ibv_gid_type kV2 = IBV_GID_TYPE_ROCE_V2;
  devices = {{.name = "b",
              .gids = {{0, {kV2, "fe80::1"}},
                       {4, {IBV_GID_TYPE_ROCE_V1, "::ffff:192.0.2.1"}},
                       {5, {kV2, "::ffff:192.0.2.1"}}}},
             {.name = "a",
              .gids = {{2, {kV2, "2001:db8::1"}},
                       {3, {kV2, "::ffff:169.254.0.1"}},
                       {7, {kV2, "::ffff:192.0.2.2"}}}},
             {.name = "down", .state = IBV_PORT_DOWN},
             {.name = "slow", .speed = 1},
             {.name = "six", .gids = {{0, {kV2, "fe80::1"}}, {9, {kV2, "2001:db8::2"}}}}};
  CHECK(chosen() == "a:1/7 b:1/5 ");
  options.ports = {{"six", 1}, {"slow", {}}};
  CHECK(chosen() == "six:1/9 slow:1/1 ");
  options.gid_index = 0;
  CHECK(chosen() == "six:1/0 ");
  options.ports = {{"down", {}}};
  CHECK_THROWS_WITH(chosen(), contains("down:1 is not active"));
  options.ports = {{"a", 2}};
  CHECK_THROWS_WITH(chosen(), contains("FI_SHARP_VERBS_PORTS names no port of a, b"));
  devices.clear();
  CHECK_THROWS_WITH(chosen(), contains("no RDMA device"));
}

struct Cache : Fabric {
  Cache() { rails.emplace_back(*library, verbs::choose_ports(*library, options).front(), options); }

  bool is_cached(std::size_t first, verbs::Role role = verbs::Role::target) {
    const std::uint64_t before = counts.registrations;
    REQUIRE(registry.in_place(Bytes(memory).subspan(first * KiB, 10 * KiB), role));
    return counts.registrations == before;
  }

  std::unique_ptr<verbs::Verbs> library = make_verbs(devices);
  verbs::Rails rails;
  StableMemory stable;
  verbs::UnmapLog log;
  bool has_log = true;
  LaneCounters counts;
  FakePlatform platform;
  Tracer tracer{platform};
  verbs::Registry registry{rails,    stable, [this] { return has_log ? &log : nullptr; },
                           20 * KiB, counts, tracer};
  std::vector<std::byte> memory = pattern(100 * KiB, 0);
};

TEST_CASE_METHOD(Cache, "the registration cache is bounded, exact, and forgets what is unmapped",
                 "[verbs]") {
  CHECK_FALSE(is_cached(0));
  CHECK(writable_bytes() == 10 * KiB);
  CHECK_FALSE(is_cached(10));
  CHECK(is_cached(0));
  CHECK_FALSE(is_cached(20));  // Displaces the second.
  CHECK(is_cached(0));
  CHECK(writable_bytes() == 20 * KiB);

  log.add(AddressRange::of(Bytes(memory).subspan(9 * KiB, 1)));
  CHECK(is_cached(20));
  CHECK_FALSE(is_cached(0));
  for (int i = 0; i < 2000; ++i) log.add({1, 2});  // More than it can hold.
  CHECK_FALSE(is_cached(20));

  refuses_registration = true;
  CHECK_FALSE(registry.in_place(Bytes(memory).first(KiB), verbs::Role::source));
}

TEST_CASE_METHOD(Cache, "without memory hooks, only promised memory is used in place", "[verbs]") {
  has_log = false;
  {
    const StableMemory::Promise promise(stable, memory);
    CHECK_FALSE(is_cached(0, verbs::Role::source));
    CHECK(is_cached(50, verbs::Role::source));
    CHECK(writable_bytes() == 0);
    CHECK_FALSE(is_cached(50));
    CHECK(writable_bytes() == 10 * KiB);
  }
  CHECK(writable_bytes() == 0);
  CHECK_FALSE(registry.in_place(memory, verbs::Role::source));
}

}  // namespace
}  // namespace sharp::test
