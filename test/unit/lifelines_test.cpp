#include <netinet/in.h>

#include <thread>

#include "engine/socket_lifelines.hpp"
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
Fate watch(Lifelines& prober, const LifelineAddress& other, Time& now,
           Lifelines* tended = nullptr) {
  Fate fate = Fate::unknown;
  for (const Time end = now + 60s; now < end && fate == Fate::unknown; now += 200ms) {
    fate = prober.probe(other, now);
    prober.tend(now);
    if (tended != nullptr) tended->tend(now);
    std::this_thread::sleep_for(200us);
  }
  return fate;
}

TEST_CASE("an endpoint is alive whether or not it polls, until it closes", "[lifelines]") {
  const bool is_on_tcp = GENERATE(false, true);
  FakePlatform platform;
  const auto inner = is_on_tcp ? std::optional(loopback(1)) : std::nullopt;
  SocketLifelines prober(platform, inner, 30s);
  auto other = std::make_unique<SocketLifelines>(platform, inner, 30s);
  const LifelineAddress address = other->address();
  CHECK(address.describe() == (is_on_tcp ? " (on 127.0.0.1)" : ""));

  Time now;
  const std::size_t descriptors = count_entries("/proc/self/fd");
  CHECK(watch(prober, address, now) == Fate::unknown);
  CHECK(watch(prober, address, now, other.get()) == Fate::unknown);
  prober.tend(now += 5s);
  CHECK(count_entries("/proc/self/fd") == descriptors);
  other.reset();
  CHECK(watch(prober, address, now) == Fate::gone);
  CHECK(platform.warnings.empty());
}

TEST_CASE("refusals do not count once one has come for a member that was alive", "[lifelines]") {
  FakePlatform platform;
  SocketLifelines prober(platform, loopback(1), 30s);
  const SocketLifelines other(platform, loopback(2), 30s);
  LifelineAddress rejected = other.address();
  rejected.port = rejected.closed_port;
  prober.meet(rejected);
  Time now;
  CHECK(watch(prober, rejected, now) == Fate::gone);
  prober.vouch_for(rejected);
  CHECK(watch(prober, rejected, now) == Fate::unknown);
  CHECK_THAT(platform.warnings.at(0), contains("a firewall rejects"));
}

TEST_CASE("a full backlog is not taken for a host that is cut off", "[lifelines]") {
  // A listener with room for one connection, which another has taken, ignores all further calls.
  const Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
  REQUIRE(::bind(listener.get(), loopback(2).get(), loopback(2).size()) == 0);
  REQUIRE(::listen(listener.get(), 0) == 0);
  const SocketAddress full = SocketAddress::near_end_of(listener.get()).value_or(loopback(2));
  const Descriptor first(::socket(AF_INET, SOCK_STREAM, 0));
  REQUIRE(::connect(first.get(), full.get(), full.size()) == 0);

  FakePlatform platform;
  SocketLifelines prober(platform, loopback(1), 30s);
  const SocketLifelines other(platform, loopback(2), 30s);
  const bool has_reached_a_host = GENERATE(false, true);
  if (has_reached_a_host) prober.meet(other.address());
  Time now;
  CHECK(watch(prober, {full.host(), full.port(), other.address().closed_port}, now) ==
        Fate::unknown);
  // With both ports silent it is, unless no call has ever got through, as behind a firewall.
  CHECK(watch(prober, {full.host(), full.port(), full.port()}, now) ==
        (has_reached_a_host ? Fate::cut_off : Fate::unknown));
}

}  // namespace
}  // namespace sharp::test
