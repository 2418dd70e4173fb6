// Messages that should not be there, and ranks that run ahead.

#include "sim/scenario.hpp"
#include "sim/wire_fuzzer.hpp"

namespace sharp::sim {
namespace {

bool is_control(const Packet& packet) {
  return std::bit_cast<Envelope>(packet.header).kind() == MessageKind::control;
}

TEST_CASE("messages that come twice, or from a non-member, are dropped", "[sim]") {
  for (const std::uint64_t seed : seeds(20)) {
    CAPTURE(seed);
    NetworkOptions options = random_network(seed, 3, 9);
    options.is_rough = false;
    Simulation world(options, random_algorithms(seed));
    std::vector<Rank> members = world.everybody();
    members.pop_back();
    world.network().tap = [&](const Packet& packet) {
      world.network().inject(packet);
      Packet foreign = packet;
      foreign.from = world.size() - 1;
      std::ranges::fill(foreign.payload, std::byte{1});
      world.network().inject(foreign);
    };
    require_success(world, start_random_work(world, world.join(members), 8));
  }
}

TEST_CASE("stale, truncated and damaged messages never make a wrong result", "[sim]") {
  std::size_t failures = 0;
  for (const std::uint64_t seed : seeds(80)) {
    CAPTURE(seed);
    // One that has taken a real one's place in the order is as good as a loss, and ends by
    // time-out.
    Simulation world(random_network(seed, 2, 6), [&](Rank rank, Settings& settings) {
      random_algorithms(seed)(rank, settings);
      if (seed % 4 == 3) settings.timeout = 10s;
    });
    Network& network = world.network();
    const Works joins = world.join();
    std::vector<Packet> seen;
    network.tap = [&](Packet& packet) {
      if (is_control(packet)) return;
      seen.push_back(packet);
      if (network.random(20) != 0) return;
      if (seed % 4 == 2 && !packet.payload.empty()) {
        packet.payload.resize(network.random(packet.payload.size()));
      } else if (seed % 4 == 3) {
        Packet damaged = packet;
        damaged.header.words[network.random(2)] ^= std::uint64_t{1} << network.random(64);
        network.inject(damaged);
      } else {
        network.inject(seen[network.random(seen.size())]);
      }
    };
    Works works = world.start_all(joins, Terms{FI_ALLREDUCE, world.size(), 400000});
    append(works, start_random_work(world, joins, 6));
    REQUIRE(world.finish(works));
    failures += require_right_or(world, works, "");
  }
  CHECK(failures > 0);
}

TEST_CASE("no damage to a message breaks its decoder", "[sim]") {
  for (const std::uint64_t seed : seeds(600)) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    std::vector<std::uint64_t> input(1 + random() % 40);
    std::ranges::generate(input, std::ref(random));
    REQUIRE_NOTHROW(fuzz_wire(std::as_bytes(std::span(input))));
  }
}

TEST_CASE("a rank that runs far ahead is held back", "[sim]") {
  Simulation world({.hosts = {0, 1}, .remote = kPeerCosts});
  const Works joins = world.join();
  std::size_t messages = 0;
  world.network().tap = [&](const Packet& packet) { messages += is_control(packet) ? 0U : 1U; };
  const auto [count, ahead] =
      GENERATE(table<std::size_t, std::size_t>({{100, 64}, {4096, 32}, {16384, 8}}));
  const Terms broadcast{FI_BROADCAST, 2, count};
  Works works;
  for (int i = 0; i < 200; ++i) works.push_back(&world.start(*joins[0], broadcast));
  world.run_for(10s);
  CHECK(messages == ahead);
  for (int i = 0; i < 200; ++i) works.push_back(&world.start(*joins[1], broadcast));
  require_success(world, works);
}

TEST_CASE("messages for joins that have not been called take bounded memory", "[sim]") {
  Simulation world({.hosts = {0, 1}, .remote = kVerbsCosts, .is_rough = false});
  const std::vector<MemberAddress> members{{0, 0}, {1, 1}};
  const auto fragment_for = [&](const std::string& key) {
    const MemberList list = make_member_list(members, 0, std::as_bytes(std::span(key)));
    return Packet{LaneKind::peer, 0, 1,
                  Envelope::control(list.identity, kNoGroup, 0, Subject::join_step).header(),
                  std::vector<std::byte>(8 * KiB)};
  };
  constexpr int kFragments = 8200;  // Just over 64 MiB.
  for (int i = 0; i <= kFragments; ++i) {
    world.network().inject(fragment_for(std::to_string(i)));
    world.run_for(1ms);
  }
  Work& join = world.start_join(1, {0, 1}, std::to_string(kFragments));
  REQUIRE(world.finish({&join}, 1s));
  CHECK(join.status == Status::exceeds_limit);
}

}  // namespace
}  // namespace sharp::sim
