#include "aggregation/handshake.hpp"

#include "aggregation/loopback.hpp"

namespace sharp::aggregation::loopback {
namespace {

// One end's real handshake, against a test that plays the other end by hand.
template <class Part>
struct Party final : Connection::Receiver {
  explicit Party(std::string_view key = kKey)
      : secret(key), connection(port.connect(), *this), other(port.accept(), heard) {
    if constexpr (std::is_same_v<Part, HostHandshake>) part.start(connection);
  }

  MutableBytes place(const Frame& frame) override { return part.place(frame); }
  void arrived(const Frame& frame) override {
    part.arrived(frame, connection);
    ++steps;
  }

  // Returns its failure, if any.
  std::string tell(Bytes payload, Kind kind = Kind::handshake) {
    other.send({.kind = kind}, payload);
    const int before = steps;
    return failure_of(
        [&] { poll_until([&] { connection.advance(); }, [&] { return steps > before; }); });
  }
  Payload said(std::size_t index) {
    poll_until([&] { other.advance(); }, [&] { return heard.frames.size() > index; });
    return heard.payloads[index];
  }
  std::size_t frames_said_in_all() {
    connection.drain();
    failure_of([&] { poll_until([&] { other.advance(); }, [] { return false; }); });
    return heard.frames.size();
  }

  Secret secret;
  Part part{secret};
  Port port;
  Inbox heard;
  TcpConnection connection;
  TcpConnection other;
  int steps = 0;
};
using HostParty = Party<HostHandshake>;
using AggregatorParty = Party<AggregatorHandshake>;

void exchange_hellos(HostParty& host, AggregatorParty& aggregator) {
  REQUIRE(aggregator.tell(host.said(0)).empty());
  REQUIRE(host.tell(aggregator.said(0)).empty());
}

TEST_CASE("both ends prove the secret, and no proof serves twice", "[aggregation][handshake]") {
  HostParty host;
  AggregatorParty aggregator;
  exchange_hellos(host, aggregator);
  CHECK_FALSE(aggregator.part.is_done());
  CHECK(aggregator.tell(host.said(1)).empty());
  CHECK(aggregator.part.is_done());
  CHECK_FALSE(host.part.is_done());
  CHECK(host.tell(aggregator.said(1)).empty());
  CHECK(host.part.is_done());

  AggregatorParty next_aggregator;
  CHECK(next_aggregator.tell(host.said(0)).empty());
  CHECK_THAT(next_aggregator.tell(host.said(1)), contains("different secrets"));
  HostParty next_host;
  CHECK(next_host.tell(aggregator.said(0)).empty());
  CHECK_THAT(next_host.tell(aggregator.said(1)), contains("failed to prove"));
}

TEST_CASE("an aggregator proves nothing to a host with another secret",
          "[aggregation][handshake]") {
  HostParty host("another secret, just as long");
  AggregatorParty aggregator;
  exchange_hellos(host, aggregator);
  const Payload proof = GENERATE(true, false) ? host.said(1) : Payload();
  CHECK_THAT(aggregator.tell(proof), contains("different secrets in FI_SHARP_SECRET_FILE"));
  CHECK_FALSE(aggregator.part.is_done());
  CHECK(aggregator.frames_said_in_all() == 1);
}

TEST_CASE("a host takes only a proof with its own secret", "[aggregation][handshake]") {
  HostParty host;
  const Hello hello;
  REQUIRE(host.tell(bytes_of(hello)).empty());
  const Payload first = host.said(0);
  Payload statement;
  for (const Bytes part : {text_bytes("aggregator"), Bytes(first), bytes_of(hello)}) {
    statement.insert(statement.end(), part.begin(), part.end());
  }
  const bool is_same = GENERATE(true, false);
  const std::string failure = host.tell(Secret(is_same ? kKey : "another").prove(statement));
  CHECK(failure.empty() == is_same);
  CHECK(host.part.is_done() == is_same);
}

TEST_CASE("a host is not fooled by its own frames", "[aggregation][handshake]") {
  HostParty host;
  REQUIRE(host.tell(host.said(0)).empty());
  CHECK_THAT(host.tell(host.said(1)), contains("failed to prove"));
  CHECK_FALSE(host.part.is_done());
}

TEST_CASE("two releases refuse each other in words", "[aggregation][handshake]") {
  const Hello later{.version = kProtocolVersion + 1};
  Payload hello(bytes_of(later).begin(), bytes_of(later).end());
  hello.resize(GENERATE(offsetof(Hello, nonce), sizeof(Hello), 4 * sizeof(Hello)));
  const auto theirs = contains(fmt::format("speaks version {}", later.version));
  const auto ours = contains(fmt::format("version {}: run", kProtocolVersion));
  CHECK_THAT(AggregatorParty().tell(hello), theirs && ours);
  CHECK_THAT(HostParty().tell(hello), theirs && ours);
}

TEST_CASE("nothing but a hello may come first", "[aggregation][handshake]") {
  const Hello hello;
  const Payload other = noise(sizeof hello, 1);
  for (const Bytes payload : {Bytes(), bytes_of(hello).first(55), Bytes(other)}) {
    CHECK_THAT(AggregatorParty().tell(payload), contains("does not speak the protocol"));
    CHECK_THAT(HostParty().tell(payload), contains("does not speak the protocol"));
  }
  for (const Kind kind : {Kind::open, Kind::status, Kind::fragment, Kind::grant, Kind::report}) {
    CHECK_THAT(AggregatorParty().tell({}, kind), contains("before it had proved the secret"));
    CHECK_THAT(HostParty().tell({}, kind), contains("before it had proved the secret"));
  }
  CHECK(HostParty().tell(text_bytes("it is\x1b full"), Kind::end) == "refuses: it is? full");
}

}  // namespace
}  // namespace sharp::aggregation::loopback
