#include "aggregation/socket_uplinks.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <list>
#include <map>

#include "aggregation/loopback.hpp"
#include "aggregation/verbs_connection.hpp"
#include "support/fake_platform.hpp"
#include "support/process_state.hpp"

#if SHARP_HAVE_VERBS
#include "lane/verbs/verbs_lane.hpp"
#include "support/fake_verbs.hpp"
#endif

namespace sharp::aggregation::loopback {
namespace {

// It goes through the real handshake, grants every request, and sends each fragment back.
struct EchoingAggregator {
  struct Guest final : Inbox {
    Guest(EchoingAggregator& of, Descriptor socket)
        : handshake(of.secret),
          outermost(std::make_unique<TcpConnection>(std::move(socket), *this)),
          connection(static_cast<TcpConnection&>(*outermost)) {
      on_arrived = [&of, this](const Frame& frame) { of.answer(*this, frame); };
    }
    MutableBytes place(const Frame& frame) override {
      if (!handshake.is_done()) return handshake.place(frame);
      const MutableBytes place = Inbox::place(frame);
      if (frame.kind == Kind::fragment) operands[frame.number] = place;
      return place;
    }
    void arrived(const Frame& frame) override {
      handshake.is_done() ? Inbox::arrived(frame) : handshake.arrived(frame, connection);
    }

    AggregatorHandshake handshake;
    std::unique_ptr<Connection> outermost;
    TcpConnection& connection;
    std::map<std::uint32_t, Bytes> operands;
    std::string failure;
  };

  explicit EchoingAggregator(std::string_view key = kKey) : secret(key) {}

  void poll() {
    if (Descriptor socket = port.try_accept()) guests.emplace_back(*this, std::move(socket));
    for (Guest& guest : guests) {
      const std::string failure = failure_of([&] { guest.outermost->advance(); });
      if (failure.empty() || !guest.failure.empty()) continue;
      guest.failure = failure;
      guest.connection.end(failure);
    }
  }

  void answer(Guest& guest, Frame frame) {
    Connection& to = *guest.outermost;
    if (!refusal.empty()) return guest.connection.end(refusal);
    switch (frame.kind) {
      case Kind::open:
        to.send({.kind = first_answer}, bytes_of(grant));
        if (pool) {
          auto wrapper =
              std::make_unique<VerbsConnection>(*pool, std::move(guest.outermost), guest);
          guest.connection.set_receiver(wrapper->tcp_receiver());
          guest.outermost = std::move(wrapper);
        }
        return;
      case Kind::ping: return to.send({.kind = Kind::pong, .number = 3}, {});
      case Kind::status: return to.send({.kind = Kind::report}, text_bytes(report));
      default: frame.kind = Kind::result; return to.send(frame, guest.operands.at(frame.number));
    }
  }

  Secret secret;
  Port port;
  std::optional<VerbsPool> pool;
  std::list<Guest> guests;
  Grant grant{.session = 77, .fragment_size = kMostFragment, .window = 4};
  Kind first_answer = Kind::grant;
  std::string refusal;
  std::string report;
};

struct UplinkUser final : Uplinks::Listener {
  void on_grant(std::uint32_t uplink, const Grant& grant) override { grants[uplink] = grant; }
  MutableBytes place_result(std::uint32_t /*uplink*/, const Frame& frame) override {
    if (frame.number == UINT32_MAX) throw Error(Status::invalid, "sent what nobody wants");
    return results[frame.number] = Payload(frame.size);
  }
  void on_result(std::uint32_t /*uplink*/, const Frame& /*frame*/) override { ++complete; }
  void on_pong(std::uint32_t /*uplink*/, Rank host) override { awaited = host; }
  void on_closed(std::uint32_t uplink, std::string_view reason) override {
    REQUIRE(reasons.emplace(uplink, reason).second);
  }

  void run_until(const std::function<bool()>& is_done) {
    poll_until([&] { uplinks->poll(*this), aggregator.poll(); }, is_done);
  }
  void open_and_wait(const Address& address) {
    uplinks->open(address, {.group = 5, .hosts = 2, .wants_verbs = wants_verbs});
    run_until([&] { return grants.contains(opened) || reasons.contains(opened); });
    ++opened;
  }
  std::string reason(std::uint32_t uplink = 0) {
    run_until([&] { return reasons.contains(uplink); });
    return reasons[uplink];
  }
  std::unique_ptr<Connector> connector_with(const std::string& secret_file) {
    return make_connector({.secret_file = secret_file},
                          {&platform, &tracer, &stable, &verbs_options, nullptr});
  }

  test::Scratch folder;
  test::FakePlatform platform;
  Tracer tracer{platform};
  StableMemory stable;
  verbs::Options verbs_options{.cache_bytes = 0};
  EchoingAggregator aggregator;
  std::unique_ptr<Connector> connector = connector_with(write_file(folder, "secret", kKey));
  std::unique_ptr<Uplinks> uplinks = connector->make_uplinks();
  std::uint32_t opened = 0;
  std::uint32_t wants_verbs = 0;
  std::map<std::uint32_t, Grant> grants;
  std::map<std::uint32_t, Payload> results;
  std::size_t complete = 0;
  std::optional<Rank> awaited;
  std::map<std::uint32_t, std::string> reasons;
};

TEST_CASE("uplinks carry requests, fragments and pings", "[aggregation][uplinks]") {
  UplinkUser user;
  user.open_and_wait(user.aggregator.port.address());
  user.open_and_wait({"localhost", user.aggregator.port.name.port()});
  REQUIRE(user.reasons.empty());
  CHECK(user.grants.at(1).session == 77);
  CHECK(load<Request>(user.aggregator.guests.back().payloads.at(0).data()).group == 5);

  const Payload source = noise(kMostFragment + 64, 1);
  const auto operand = [&](std::uint32_t number) {
    return Bytes(source).subspan(number, kMostFragment);
  };
  for (std::uint32_t number = 0; number < 64; ++number) {
    const Frame frame{.kind = Kind::fragment, .size = kMostFragment, .number = number};
    user.uplinks->send(number % 2, frame, operand(number));
  }
  user.uplinks->send(1, {.kind = Kind::ping}, {});
  user.run_until([&] { return user.complete == 64 && user.awaited; });
  CHECK(user.awaited == 3U);
  for (const auto& [number, result] : user.results) {
    CHECK(std::memcmp(result.data(), operand(number).data(), kMostFragment) == 0);
  }

  user.uplinks.reset();
  poll_until([&] { user.aggregator.poll(); },
             [&] {
               return std::ranges::count(user.aggregator.guests, "",
                                         &EchoingAggregator::Guest::failure) == 0;
             });
}

#if SHARP_HAVE_VERBS
// While it lives, the verbs lane opens on a simulated device, or on none.
struct SimulatedDevices : NonMovable {
  SimulatedDevices() {
    current = this;
    row.open = [](const LaneEnvironment& with) -> std::unique_ptr<Lane> {
      if (!current->has_port) throw Error(Status::unsupported, "no port is active");
      return std::make_unique<verbs::VerbsLane>(
          current->fabric.make_verbs({{}}), *with.verbs,
          verbs::VerbsLane::Surroundings{with.platform, with.tracer, with.stable_memory, nullptr,
                                         Header{}});
    };
  }
  ~SimulatedDevices() { row = saved; }

  static inline SimulatedDevices* current = nullptr;
  LaneType& row = lane_types()[index(LaneKind::verbs)];
  LaneType saved = row;
  test::FakeFabric fabric;
  bool has_port = true;
};

TEST_CASE("an uplink takes RDMA if the grant says so", "[aggregation][uplinks]") {
  SimulatedDevices devices;
  UplinkUser user;
  EchoingAggregator& aggregator = user.aggregator;
  aggregator.pool.emplace(
      VerbsPool::Surroundings{&user.platform, &user.tracer, &user.stable, user.verbs_options}, 1);
  user.wants_verbs = aggregator.grant.by_verbs = 1;
  devices.has_port = GENERATE(true, false);
  user.open_and_wait(aggregator.port.address());
  if (!devices.has_port) {
    CHECK(user.reason() == "cannot be reached by RDMA: no port is active");
    return;
  }

  // Either end of such a connection refuses a payload that comes over TCP.
  const Payload operand = noise(kMostFragment, 2);
  user.uplinks->send(0, {.kind = Kind::fragment, .size = kMostFragment}, operand);
  user.run_until([&] { return user.complete == 1 || !user.reasons.empty(); });
  REQUIRE(user.reasons.empty());
  CHECK((user.results[0] == operand));
  user.uplinks->close(0, "is done");
  CHECK(user.reason() == "is done");
  CHECK(devices.fabric.misuses.empty());
}
#endif

TEST_CASE("a connector does nothing until it is used", "[aggregation][uplinks]") {
  UplinkUser user;
  const std::size_t descriptors = test::count_entries("/proc/self/fd");
  const auto connector = user.connector_with(user.folder.path() + "/later");
  CHECK(test::count_entries("/proc/self/fd") == descriptors);
  CHECK_THAT(failure_of([&] { connector->make_uplinks(); }), contains("No such file"));
  write_file(user.folder, "later", kKey);
  CHECK(connector->make_uplinks() != nullptr);
}

TEST_CASE("an uplink that cannot open says why", "[aggregation][uplinks]") {
  UplinkUser user;
  Address address = user.aggregator.port.address();
  const Port closed(false);
  std::string reason;
  SECTION("nobody listens") {
    address = closed.address();
    reason = "cannot be reached: Connection refused";
  }
  SECTION("another secret") {
    user.uplinks.reset();
    user.connector = user.connector_with(write_file(user.folder, "other", "0123456789abcdef"));
    user.uplinks = user.connector->make_uplinks();
    reason = "refuses: the host and the aggregator have different secrets in FI_SHARP_SECRET_FILE";
  }
  SECTION("a refusal") {
    user.aggregator.refusal = "it is out of memory";
    reason = "refuses: it is out of memory";
  }
  SECTION("a result before the grant") {
    user.aggregator.first_answer = Kind::result;
    reason = "sent a frame of kind 5 out of turn";
  }
  SECTION("a lane that was not asked for") {
    user.aggregator.grant.by_verbs = 1;
    reason = "granted RDMA without being asked";
  }
  user.open_and_wait(address);
  CHECK(user.reason() == reason);
  CHECK(user.grants.empty());
  CHECK(user.results.empty());
}

TEST_CASE("uplinks leave the process a quarter of its descriptors", "[aggregation][uplinks]") {
  UplinkUser user;
  std::vector<Descriptor> held;
  while (held.empty() || held.back().get() < 100) held.emplace_back(::open("/dev/null", O_RDONLY));
  rlimit usual{};
  ::getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit scarce{static_cast<rlim_t>(held.back().get()) + 20, usual.rlim_max};
  REQUIRE(::setrlimit(RLIMIT_NOFILE, &scarce) == 0);
  user.open_and_wait(user.aggregator.port.address());
  ::setrlimit(RLIMIT_NOFILE, &usual);
  CHECK_THAT(user.reason(), test::contains("raise ulimit -n"));
  CHECK(concerns_one_rank(user.reason()));
}

TEST_CASE("a web server is not taken for an aggregator", "[aggregation][uplinks]") {
  UplinkUser user;
  const Port web;
  user.uplinks->open(web.address(), {});
  Descriptor socket;
  user.run_until([&] { return static_cast<bool>(socket = web.try_accept()); });
  std::string request;
  user.run_until([&] {
    char next = 0;
    if (::recv(socket.get(), &next, 1, MSG_DONTWAIT) == 1) request += next;
    return request.ends_with("\r\n\r\n");
  });
  const std::string_view reply = "HTTP/1.1 400 Bad Request\r\n\r\n";
  REQUIRE(::send(socket.get(), reply.data(), reply.size(), 0) > 0);
  socket = {};
  CHECK(user.reason() ==
        "does not speak the protocol of sharp-aggregator: it sent \"HTTP/1.1 400 Bad Request\"");
}

TEST_CASE("an uplink closes once, and alone", "[aggregation][uplinks]") {
  UplinkUser user;
  for (int i = 0; i < 2; ++i) user.open_and_wait(user.aggregator.port.address());
  TcpConnection& far = user.aggregator.guests.front().connection;
  std::string reason;
  SECTION("by the host") {
    user.uplinks->close(0, reason = "has not answered");
    wait_for(far.socket(), POLLRDHUP);
  }
  SECTION("by its listener") {
    far.send({.kind = Kind::result, .number = UINT32_MAX}, {});
    reason = "sent what nobody wants";
  }
  SECTION("by the aggregator") {
    far.end("host 1 has left");
    reason = "ended the session: host 1 has left";
  }
  SECTION("by its death") {
    far.drain();
    reason = "closed the connection";
  }
  CHECK(user.reason() == reason);
  user.uplinks->close(0, "again");
  for (const std::uint32_t uplink : {0U, 1U}) user.uplinks->send(uplink, {.kind = Kind::ping}, {});
  user.run_until([&] { return user.awaited.has_value(); });
  CHECK(user.reasons.size() == 1);
}

TEST_CASE("each address of a name is tried in turn", "[aggregation][uplinks]") {
  EchoingAggregator aggregator;
  const Port closed(false);
  const Descriptor epoll(::epoll_create1(EPOLL_CLOEXEC));
  Dialer dialer({closed.name, closed.name, aggregator.port.name}, aggregator.secret, epoll.get(),
                0);
  Inbox inbox;
  std::unique_ptr<TcpConnection> connection;
  poll_until(
      [&] {
        aggregator.poll();
        epoll_event event{};
        if (::epoll_wait(epoll.get(), &event, 1, 0) == 1) connection = dialer.advance(inbox);
      },
      [&] { return connection != nullptr; });
  CHECK(aggregator.guests.front().handshake.is_done());
}

TEST_CASE("a status is asked for with a deadline", "[aggregation][uplinks]") {
  using namespace std::chrono_literals;
  EchoingAggregator aggregator;
  const auto ask = [&](Duration timeout) {
    return ask_status(aggregator.port.address(), aggregator.secret, timeout);
  };
  CHECK(failure_of([&] { ask(20ms); }) == "has not answered for 0.02 s");

  const auto served = [&] {
    auto answer = std::async(std::launch::async, ask, 2min);
    while (answer.wait_for(1ms) != std::future_status::ready) aggregator.poll();
    return answer.get();
  };
  aggregator.report.assign(2 * MiB, 'x');
  CHECK((served() == aggregator.report));
  aggregator.refusal = "it is busy";
  CHECK(failure_of(served) == "refuses: it is busy");
}

}  // namespace
}  // namespace sharp::aggregation::loopback
