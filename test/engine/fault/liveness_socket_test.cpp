#include <netinet/in.h>

#include <thread>

#include "engine/fault/liveness_socket.hpp"
#include "support/catch.hpp"
#include "support/fake_platform.hpp"
#include "support/process_state.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;

SocketAddress loopback(std::uint8_t last) {
  return SocketAddress::ip({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, last}, 0);
}

// Probes for a minute of its own clock, or until there is news.
PeerState watch(Liveness& prober, const LivenessAddress& other, Time& now,
                Liveness* tended = nullptr) {
  PeerState state = PeerState::unknown;
  for (const Time end = now + 60s; now < end && state == PeerState::unknown; now += 200ms) {
    state = prober.probe(other, now);
    prober.tick(now);
    if (tended != nullptr) tended->tick(now);
    std::this_thread::sleep_for(200us);
  }
  return state;
}

TEST_CASE("an endpoint is alive whether or not it polls, until it closes", "[liveness]") {
  const bool is_on_tcp = GENERATE(false, true);
  FakePlatform platform;
  const auto inner = is_on_tcp ? std::optional(loopback(1)) : std::nullopt;
  LivenessSocket prober(platform, inner, 30s);
  auto other = std::make_unique<LivenessSocket>(platform, inner, 30s);
  const LivenessAddress address = other->address();
  CHECK(address.describe() == (is_on_tcp ? " (on 127.0.0.1)" : ""));

  Time now;
  const std::size_t descriptors = count_entries("/proc/self/fd");
  CHECK(watch(prober, address, now) == PeerState::unknown);
  CHECK(watch(prober, address, now, other.get()) == PeerState::unknown);
  prober.tick(now += 5s);
  CHECK(count_entries("/proc/self/fd") == descriptors);
  other.reset();
  CHECK(watch(prober, address, now) == PeerState::gone);
  CHECK(platform.warnings.empty());
}

TEST_CASE("refusals do not count once one has come for a member that was alive", "[liveness]") {
  FakePlatform platform;
  LivenessSocket prober(platform, loopback(1), 30s);
  const LivenessSocket other(platform, loopback(2), 30s);
  LivenessAddress rejected = other.address();
  rejected.port = rejected.closed_port;
  prober.add_peer(rejected);
  Time now;
  CHECK(watch(prober, rejected, now) == PeerState::gone);
  prober.confirm_alive(rejected);
  CHECK(watch(prober, rejected, now) == PeerState::unknown);
  CHECK_THAT(platform.warnings.at(0), contains("a firewall rejects"));
}

TEST_CASE("a member on another host with this one's address is not taken for dead", "[liveness]") {
  FakePlatform platform;
  LivenessSocket prober(platform, loopback(1), 30s);
  prober.expect_duplicate_addresses();
  auto neighbour = std::make_unique<LivenessSocket>(platform, loopback(1), 30s);
  const LivenessAddress here = neighbour->address();
  const LivenessAddress elsewhere = LivenessSocket(platform, loopback(1), 30s).address();
  for (const LivenessAddress& member : {here, elsewhere}) {
    prober.add_peer(member);
    prober.confirm_alive(member);
  }
  REQUIRE(platform.warnings.size() == 1);
  CHECK_THAT(platform.warnings[0], contains("127.0.0.1 on lo"));

  Time now;
  neighbour.reset();
  CHECK(watch(prober, here, now) == PeerState::gone);
  CHECK(watch(prober, elsewhere, now) == PeerState::unknown);
}

TEST_CASE("a full backlog is not taken for a host that is cut off", "[liveness]") {
  // A listener with room for one connection, which another has taken, ignores all further calls.
  const Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
  REQUIRE(::bind(listener.get(), loopback(2).get(), loopback(2).size()) == 0);
  REQUIRE(::listen(listener.get(), 0) == 0);
  const SocketAddress full = SocketAddress::near_end_of(listener.get()).value_or(loopback(2));
  const Descriptor first(::socket(AF_INET, SOCK_STREAM, 0));
  REQUIRE(::connect(first.get(), full.get(), full.size()) == 0);

  FakePlatform platform;
  LivenessSocket prober(platform, loopback(1), 30s);
  const LivenessSocket other(platform, loopback(2), 30s);
  const bool has_reached_a_host = GENERATE(false, true);
  if (has_reached_a_host) prober.add_peer(other.address());
  Time now;
  CHECK(watch(prober, {full.host(), full.port(), other.address().closed_port}, now) ==
        PeerState::unknown);
  // With both ports silent it is, unless no call has ever got through, as behind a firewall.
  CHECK(watch(prober, {full.host(), full.port(), full.port()}, now) ==
        (has_reached_a_host ? PeerState::cut_off : PeerState::unknown));
}

}  // namespace
}  // namespace sharp::test
