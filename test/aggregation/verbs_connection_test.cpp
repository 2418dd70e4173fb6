#include "aggregation/verbs_connection.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "aggregation/tcp_connection.hpp"
#include "lane/verbs/verbs_lane.hpp"
#include "support/catch.hpp"
#include "support/fake_platform.hpp"
#include "support/fake_verbs.hpp"

namespace sharp::aggregation::verbs_tests {
namespace {

using test::contains;
using test::FakeFabric;
using test::FakePlatform;
using namespace std::chrono_literals;
using Device = FakeFabric::Device;

constexpr std::size_t kNumbers = 48;  // Of the payloads that one end may send.

std::vector<std::byte> pattern(std::size_t size, unsigned seed) {
  std::vector<std::byte> bytes(size);
  for (std::size_t i = 0; i < size; i += 97) bytes[i] = static_cast<std::byte>(i / 97 + seed + 1);
  return bytes;
}

// One end of a connection, with a buffer for each payload that it sends or receives.
struct End final : Connection::Receiver {
  MutableBytes place(const Frame& frame) override {
    // A result answers the fragment with its number.
    if (frame.kind == Kind::result) REQUIRE(released.contains(frame.number));
    incoming.at(frame.number).resize(frame.size);
    if (frame.size > 0) promises.emplace_back(*stable, incoming[frame.number]);
    return incoming[frame.number];
  }
  void arrived(const Frame& frame) override {
    arrivals.push_back(frame);
    if (echoes && frame.kind == Kind::fragment) {
      Frame result = frame;
      result.kind = Kind::result;
      connection->send(result, incoming[frame.number]);
    }
  }
  void sent(const Frame& frame) override { released.insert(frame.number); }

  void send(std::uint32_t number, std::uint32_t size) {
    outgoing.at(number) = pattern(size, number);
    promises.emplace_back(*stable, outgoing[number]);
    connection->send({.kind = Kind::fragment, .size = size, .number = number}, outgoing[number]);
  }
  void advance() {
    try {
      if (failure.empty()) connection->advance();
    } catch (const Error& error) {
      failure = error.what();
    }
  }

  StableMemory* stable = nullptr;
  bool echoes = false;
  std::array<std::vector<std::byte>, 2 * kNumbers> incoming, outgoing;
  std::deque<StableMemory::Promise> promises;
  std::vector<Frame> arrivals;
  std::set<std::uint32_t> released;
  std::string failure;
  std::unique_ptr<Connection> connection;
};

struct Node {
  Node(FakeFabric& fabric, Platform& platform, const std::vector<Device>& devices,
       std::size_t peers)
      : tracer(platform),
        pool({.platform = &platform,
              .tracer = &tracer,
              .stable = &stable,
              .options = {.cache_bytes = 0},
              .open =
                  [&](const LaneEnvironment& with) {
                    return std::make_unique<verbs::VerbsLane>(
                        fabric.make_verbs(devices), *with.verbs,
                        verbs::VerbsLane::Surroundings{with.platform, with.tracer,
                                                       with.stable_memory, nullptr, Header{}});
                  }},
             peers) {}

  End& attach(int socket, bool by_verbs = true) {
    End& end = ends.emplace_back();
    end.stable = &stable;
    auto tcp = std::make_unique<TcpConnection>(Descriptor(socket), end);
    TcpConnection& frames = *tcp;
    end.connection = std::move(tcp);
    if (by_verbs) {
      auto wrapped = std::make_unique<VerbsConnection>(pool, std::move(end.connection), end);
      frames.set_receiver(wrapped->tcp_receiver());
      end.connection = std::move(wrapped);
    }
    return end;
  }

  Tracer tracer;
  StableMemory stable;
  VerbsPool pool;
  std::deque<End> ends;
};

struct Rig {
  Rig() {
    fabric.clock = [this] { return platform.time; };
  }
  ~Rig() {
    nodes.clear();
    CHECK(fabric.misuses.empty());
    CHECK(fabric.live_objects() == 0);
  }

  Node& add(const std::vector<Device>& devices = {{}}, std::size_t peers = 1) {
    return nodes.emplace_back(fabric, platform, devices, peers);
  }
  // The second end answers each fragment with the same bytes.
  static std::pair<End&, End&> connect(Node& host, Node& aggregator, bool by_verbs = true) {
    std::array<int, 2> sockets{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) == 0);
    End& echo = aggregator.attach(sockets[1]);
    echo.echoes = true;
    return {host.attach(sockets[0], by_verbs), echo};
  }
  std::pair<End&, End&> connect() {
    Node& host = add();
    return connect(host, add());
  }

  // Advances all ends in a random order. Returns whether it has come to pass.
  bool run_until(const std::function<bool()>& is_done, Duration step = {}) {
    for (int round = 0; round < 20000 && !is_done(); ++round) {
      platform.time += step;
      for (Node& node : nodes) {
        for (End& end : node.ends) {
          if (end.connection && random() % 2 == 0) end.advance();
        }
      }
    }
    return is_done();
  }
  void check_echo(End& host, std::uint32_t number, std::uint32_t size = 200 * KiB) {
    const std::size_t before = host.arrivals.size();
    host.send(number, size);
    REQUIRE(run_until([&] { return host.arrivals.size() > before; }));
    CHECK((host.incoming[number] == pattern(size, number)));
  }
  std::size_t bytes_written() const {
    std::size_t bytes = 0;
    for (const auto& [device, count] : fabric.bytes_written) bytes += count;
    return bytes;
  }

  FakePlatform platform;
  FakeFabric fabric;
  std::deque<Node> nodes;
  std::mt19937 random{1};
};

Device port(const char* name, const char* address, int network = 0) {
  return {.name = name,
          .gids = {{1, {IBV_GID_TYPE_ROCE_V2, std::string("::ffff:") + address}}},
          .network = network};
}

TEST_CASE_METHOD(Rig, "fragments and results are RDMA writes, with no copy, in any order",
                 "[aggregation][verbs]") {
  fabric.clock = nullptr;
  const bool loses_acks = GENERATE(false, true);
  if (loses_acks) fabric.lost_ack_odds = 20;
  const std::vector ports{port("a", "192.0.2.1"), port("b", "192.0.2.2"), port("c", "192.0.2.3")};
  Node& near = add(ports);
  Node& far = add(ports);
  const auto ends = connect(near, far);
  End& host = ends.first;
  CHECK(far.pool.megabits() == 300000);

  std::size_t total = 0;
  for (std::uint32_t number = 0; number < kNumbers; ++number) {
    const std::uint32_t size = number % 2 == 0 ? kMostFragment : 1 + number * number;
    host.send(number, size);
    total += size;
  }
  host.connection->send({.kind = Kind::ping}, {});
  REQUIRE(run_until(
      [&] { return host.arrivals.size() == kNumbers && ends.second.released.size() == kNumbers; }));

  CHECK((host.incoming == host.outgoing));
  CHECK(std::ranges::count(ends.second.arrivals, Kind::ping, &Frame::kind) == 1);
  CHECK_FALSE(std::ranges::is_sorted(host.arrivals, {}, &Frame::number));
  CHECK(bytes_written() == 2 * total);
  CHECK(fabric.bytes_written.size() == ports.size());
  for (Node& node : nodes) {
    CHECK(node.pool.lane().counters().copied_bytes == 0);
    CHECK_FALSE(node.ends.front().connection->needs_polling());
  }
  CHECK((near.pool.lane().counters().failures > 0) == loses_acks);
}

TEST_CASE_METHOD(Rig, "a session's pool holds all of its hosts, within its stated memory",
                 "[aggregation][verbs]") {
  constexpr std::size_t kHosts = 40;
  fabric.max_queue_pairs = 1024;  // The usual pool would have 32 places.
  const std::vector<Device> ports{{.name = "a"}, {.name = "b"}, {.name = "c"}, {.name = "d"}};
  Node& aggregator = add(ports, kHosts);
  CHECK(fabric.registered_bytes() > VerbsPool::memory_for(1) / 2);
  CHECK(fabric.registered_bytes() < VerbsPool::memory_for(1));
  for (std::size_t host = 0; host < kHosts; ++host) connect(add(), aggregator).first.send(0, 100);
  REQUIRE(run_until([&] {
    return std::ranges::all_of(aggregator.ends, [](End& end) { return !end.released.empty(); });
  }));
  CHECK(aggregator.pool.lane().counters().connections == kHosts);
  CHECK(aggregator.pool.lane().counters().evictions == 0);
  CHECK(add({{}}, 5000).pool.lane().max_connections() == 1024);
}

TEST_CASE_METHOD(Rig, "with no trial, ports pair by subnet, and else by position",
                 "[aggregation][verbs]") {
  std::vector own{port("h0", "192.0.2.1", 0), port("h1", "198.51.100.1", 1)};
  std::vector<Device> theirs;
  std::set<std::pair<std::string, std::string>> expected;
  SECTION("an aggregator on the second network alone") {
    theirs = {port("a0", "198.51.100.2", 1)};
    expected = {{"h1", "a0"}};
  }
  SECTION("one that is cabled the other way round") {
    theirs = {port("a0", "198.51.100.2", 1), port("a1", "192.0.2.2", 0)};
    expected = {{"h0", "a1"}, {"h1", "a0"}};
  }
  SECTION("one behind routers") {
    theirs = {port("a0", "203.0.113.1", 0), port("a1", "203.0.113.2", 1)};
    expected = {{"h0", "a0"}, {"h1", "a1"}};
  }
  Node& host = add(own);
  check_echo(connect(host, add(theirs)).first, 0);
  for (const auto& [near, far] : expected) CHECK(fabric.bytes_between[{near, far}] > 0);
  CHECK(fabric.bytes_between.size() == 2 * expected.size());
}

TEST_CASE_METHOD(Rig, "InfiniBand and RoCE refuse each other at once", "[aggregation][verbs]") {
  Node& host = add();
  End& end = connect(host, add({{.gids = {{0, {IBV_GID_TYPE_IB, "fe80::1"}}}, .lid = 1}})).first;
  end.advance();
  CHECK_THAT(end.failure, contains("InfiniBand cannot reach RoCE"));
}

TEST_CASE_METHOD(Rig, "a path that does not work is an error within about the time-out",
                 "[aggregation][verbs]") {
  const auto ends = connect();
  End& host = ends.first;
  SECTION("from the start") {}
  SECTION("later") {
    check_echo(host, 1);
  }
  SECTION("on a device that never gives up") {
    fabric.clock = [] { return Time(); };
  }
  fabric.drops_everything = true;
  const Time start = platform.time;
  host.send(0, 4096);
  REQUIRE(run_until([&] { return !host.failure.empty() || !ends.second.failure.empty(); }, 2ms));
  CHECK_THAT(host.failure + ends.second.failure,
             contains("no RDMA transfer with it through fake0"));
  CHECK(platform.time - start >= 5s);
  CHECK(platform.time - start < 6s);
}

TEST_CASE_METHOD(Rig, "a transfer moves to another port before the time-out",
                 "[aggregation][verbs]") {
  const std::vector ports{port("a", "192.0.2.1"), port("b", "192.0.2.2")};
  Node& near = add(ports);
  End& host = connect(near, add(ports)).first;
  check_echo(host, 0);
  fabric.is_unplugged = [](const Device& device) { return device.name == "a"; };
  host.send(1, kMostFragment);
  REQUIRE(run_until([&] { return host.arrivals.size() == 2; }, 2ms));
  CHECK((host.incoming == host.outgoing));
}

// Each section stops the peer after another number of steps, from the hello to the last write.
TEST_CASE_METHOD(Rig, "a peer that stops for hours costs no polling, and is not given up",
                 "[aggregation][verbs]") {
  const auto ends = connect();
  End& host = ends.first;
  const bool host_stops = GENERATE(false, true);
  End& waiter = host_stops ? ends.second : host;
  host.send(0, kMostFragment);
  for (int steps = GENERATE(range(0, 10)); steps > 0; --steps) {
    host.advance();
    ends.second.advance();
  }
  for (int hour = 0; hour < 30; ++hour) {
    waiter.advance();
    platform.time += 1h;
  }
  waiter.advance();
  CHECK_FALSE(waiter.connection->needs_polling());
  REQUIRE(run_until([&] { return host.arrivals.size() == 1; }, 1ms));
  CHECK((host.incoming == host.outgoing));
  CHECK(host.failure + ends.second.failure == "");
}

TEST_CASE_METHOD(Rig, "once an end has drained, no device touches its buffers",
                 "[aggregation][verbs]") {
  const auto ends = connect();
  const bool host_leaves = GENERATE(false, true);
  End& leaver = host_leaves ? ends.first : ends.second;
  End& other = host_leaves ? ends.second : ends.first;
  for (std::uint32_t number = 0; number < 8; ++number) ends.first.send(number, kMostFragment);
  const std::size_t part = GENERATE(0U, 1U, 4U, 9U, 13U) * std::size_t{kMostFragment};
  REQUIRE(run_until([&] { return bytes_written() > part; }));

  REQUIRE(leaver.connection->drain());
  const std::size_t written = bytes_written();
  REQUIRE(written < 16UL * kMostFragment);
  // The other end has not heard yet, and its device goes on.
  for (int round = 0; round < 500; ++round) {
    for (Node& node : nodes) node.pool.poll();
  }
  CHECK(bytes_written() == written);
  other.advance();
  CHECK_THAT(other.failure, contains("connection"));
  CHECK(other.connection->drain());
  CHECK_FALSE(other.connection->needs_polling());
}

TEST_CASE_METHOD(Rig, "memory that cannot be registered fails the connection",
                 "[aggregation][verbs]") {
  const auto ends = connect();
  fabric.refuses_registration = true;
  ends.first.send(0, kMostFragment);
  ends.second.advance();
  CHECK_THAT(ends.second.failure, contains("cannot register memory"));
}

TEST_CASE_METHOD(Rig, "control frames that break the protocol are refused",
                 "[aggregation][verbs]") {
  Node& aggregator = add({{}}, 2);
  Node& honest = add();
  End& bystander = connect(honest, aggregator).first;
  check_echo(bystander, 0);

  Node& raw = add();
  const auto ends = connect(raw, aggregator, false);
  const auto step = [&](LaneStep kind, const auto& record) {
    ends.first.connection->send(lane_frame(kind, bytes_of(record)), bytes_of(record));
  };
  const auto hello = [&] { step(LaneStep::hello, raw.pool.lane().address()); };
  const auto announce = [&](Kind kind, std::uint32_t size, std::uint64_t received = 0) {
    step(LaneStep::announce, Announcement{{.kind = kind, .size = size}, received});
  };
  const auto refusal = [&] {
    ends.second.advance();
    return ends.second.failure;
  };

  SECTION("no hello") {
    announce(Kind::fragment, 8);
    CHECK_THAT(refusal(), contains("first and once"));
  }
  SECTION("another host's address") {
    step(LaneStep::hello, honest.pool.lane().address());
    CHECK_THAT(refusal(), contains("not its own"));
  }
  SECTION("after a hello") {
    hello();
    SECTION("a second one") {
      hello();
      CHECK_THAT(refusal(), contains("first and once"));
    }
    SECTION("an unknown step") {
      step(LaneStep{99}, 0);
      CHECK_THAT(refusal(), contains("unknown kind 99"));
    }
    SECTION("a wrong length") {
      step(LaneStep::announce, 0);
      CHECK_THAT(refusal(), contains("of 4 bytes, where 40 are due"));
    }
    SECTION("a long frame") {
      step(LaneStep::handshake, std::array<char, kMostLanePayload + 1>{});
      CHECK_THAT(refusal(), contains("of 257 bytes"));
    }
    SECTION("a payload over TCP") {
      ends.first.send(0, 8);
      CHECK_THAT(refusal(), contains("over TCP"));
    }
    SECTION("an announcement of a bad size") {
      announce(Kind::fragment, GENERATE(0U, kMostFragment + 1));
      CHECK_THAT(refusal(), contains("announced"));
    }
    SECTION("an announcement of another kind") {
      announce(Kind::ping, 8);
      CHECK_THAT(refusal(), contains("frame of kind 6"));
    }
    SECTION("too many announcements") {
      for (std::uint32_t i = 0; i <= kMostTransfers; ++i) announce(Kind::fragment, 8);
      for (std::uint32_t i = 0; i < kMostTransfers; ++i) ends.second.advance();
      CHECK_THAT(refusal(), contains("more than 64"));
    }
    SECTION("a receipt for nothing") {
      announce(Kind::fragment, 8, 1);
      CHECK_THAT(refusal(), contains("has not been sent"));
    }
    SECTION("a clearance for nothing") {
      if (GENERATE(false, true)) ends.second.send(0, 8);
      step(LaneStep::clear, Clearance{1, {}});
      CHECK_THAT(refusal(), contains("not the next"));
    }
    SECTION("a clearance of the wrong length") {
      ends.second.send(0, 8);
      step(LaneStep::clear, Clearance{0, {}});
      CHECK_THAT(refusal(), contains("wrong length"));
    }
    SECTION("an answer to no probe") {
      step(LaneStep::alive, 0);
      CHECK_THAT(refusal(), contains("probe"));
    }
    SECTION("handshakes in the name of others are ignored") {
      const std::size_t queue_pairs = fabric.queue_pairs();
      for (const std::uint64_t sender : {honest.pool.lane().address(), std::uint64_t{12345}}) {
        step(LaneStep::handshake,
             verbs::Handshake{verbs::Handshake::Kind::connect, 1, sender, 99, 0, {}, {}});
      }
      CHECK(refusal() == "");
      CHECK(fabric.queue_pairs() == queue_pairs);
    }
  }
  CHECK(ends.second.connection->drain());
  ends.first.connection.reset();
  ends.second.connection.reset();
  check_echo(bystander, 1);
  CHECK(aggregator.pool.lane().counters().connections == 1);
}

}  // namespace
}  // namespace sharp::aggregation::verbs_tests
