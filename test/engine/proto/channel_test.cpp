#include "engine/proto/channel.hpp"

#include "engine/engine.hpp"
#include "lane/shm/shm_lane.hpp"
#include "support/catch.hpp"
#include "support/cluster.hpp"

namespace sharp::test {
namespace {

// One end of a channel of two ranks on shared memory.
struct End : MessageSink {
  explicit End(Rank rank)
      : lanes(open_lanes(platform, {}, stable, tracer, std::make_unique<shm::ShmLane>(platform))),
        context{&lanes, this},
        channel(context, 1, 2, rank) {}

  void deliver(Message& message) override { channel.matcher.deliver(message); }
  FlowRef with(Rank peer, FlowIndex flow) { return channel.routes.find(peer, flow, 0); }
  Lane& lane() const { return lanes[LaneKind::shm]; }

  FakePlatform platform;
  StableMemory stable;
  Tracer tracer{platform};
  Lanes lanes;
  ChannelContext context;
  Channel channel;
};

struct Pair {
  Pair() {
    for (const Rank rank : {0U, 1U}) {
      ends[rank].lane().connect({0, 0, ends[1 - rank].lane().address()});
    }
    for (const Rank rank : {0U, 1U}) {
      std::array<Route, 2> routes{};
      links[rank] = &ends[rank].lane().link({0, 0, ends[1 - rank].lane().address()});
      for (const Rank member : {0U, 1U}) {
        Link& link = member == rank ? ends[rank].lanes[LaneKind::self].link({}) : *links[rank];
        routes[member] = {&link, 1, ends[rank].context.directory.add({member, member}, link)};
      }
      ends[rank].channel.routes.open(7, routes, 0);
      ends[rank].channel.matcher.begin({{}, 7});
    }
  }

  bool send(FlowIndex flow, std::uint32_t value) {
    return ends[0].channel.send(ends[0].with(1, flow), bytes_of(value), SendHint::fresh, sends);
  }

  std::optional<std::uint32_t> receive(FlowIndex flow) {
    Message message{};
    if (!ends[1].channel.receive(ends[1].with(0, flow), sizeof(std::uint32_t), message, record)) {
      return std::nullopt;
    }
    return load<std::uint32_t>(message.payload().data());
  }

  std::array<End, 2> ends{End(0), End(1)};
  std::array<Link*, 2> links{};
  Sends sends;
  Span record;
};

TEST_CASE("a sender that runs ahead is held back, on that flow only", "[channel]") {
  Pair pair;
  std::uint32_t sent = 0;
  while (pair.send(0, sent)) ++sent;
  constexpr std::uint32_t kAhead = 32;  // Of short messages within a host.
  CHECK(sent == kAhead);
  pair.ends[1].lane().poll(pair.ends[1]);  // Emptying the lane gives no credit.
  CHECK_FALSE(pair.send(0, sent));
  CHECK(pair.send(1, 99));
  CHECK(pair.receive(1) == 99U);

  for (std::uint32_t expected = 0; expected < 1000; ++expected) {
    REQUIRE(pair.ends[1].channel.expect(0, 0, sizeof expected, pair.sends, pair.record));
    while (pair.send(0, sent)) ++sent;
    // Within a host, credits come back at half the window.
    REQUIRE(sent == kAhead + expected / (kAhead / 2) * (kAhead / 2));
    REQUIRE(pair.receive(0) == expected);
  }
}

TEST_CASE("between hosts, no credit goes to a sender that might be done", "[channel]") {
  Cluster cluster(
      2, [](Rank, Settings& settings, FakePlatform&) { settings.lanes = {LaneKind::peer}; });
  const std::vector<Group*> groups = cluster.join();
  const std::size_t before = cluster[1].wire_sends;
  std::uint8_t byte = 0;
  for (std::size_t call = 0; call < 3UL * kWindow; ++call) {
    std::array<Outcome, 2> outcomes;
    for (const Rank rank : {0U, 1U}) {
      PreparedCollective broadcast({.collective = Collective::broadcast, .count = 1}, nullptr, rank,
                                   2);
      groups[rank]->choose_plan(broadcast, true);
      cluster[rank].engine->submit(*groups[rank], broadcast.bind(&byte, &byte).value(),
                                   &outcomes[rank], true);
    }
    for (const Outcome& outcome : outcomes) cluster.await(outcome);
    REQUIRE(cluster[1].wire_sends - before == call / kWindow);
  }
}

TEST_CASE("a message in another member's name is dropped", "[channel]") {
  Pair pair;
  for (const Rank claimed : {1U, 500U}) {
    const Envelope forged{0, 1, Envelope::tag(claimed, 0, MessageKind::data)};
    REQUIRE(pair.links[0]->send(forged.header(), bytes_of(std::uint32_t{13}), SendHint::fresh,
                                pair.sends) == Status::ok);
  }
  CHECK_FALSE(pair.receive(0));
  Message message{};
  CHECK_FALSE(pair.ends[1].channel.receive(pair.ends[1].with(1, 0), sizeof(std::uint32_t), message,
                                           pair.record));
  CHECK_FALSE(pair.ends[1].channel.matcher.mismatch());
}

TEST_CASE("a message of the wrong length is never delivered", "[channel]") {
  Pair pair;
  REQUIRE(pair.ends[0].channel.send(pair.ends[0].with(1, 0), bytes_of(std::uint64_t{1}),
                                    SendHint::fresh, pair.sends));
  CHECK_FALSE(pair.receive(0));
  CHECK(pair.ends[1].channel.matcher.mismatch().value_or(Mismatch{1, ""}).rank == 0);
}

TEST_CASE("hot objects keep their size", "[channel]") {
  CHECK(sizeof(Step) == 24);
  CHECK(sizeof(Envelope) == 16);
  CHECK(sizeof(Group) <= 408);
  CHECK(sizeof(Executor) <= 16 * KiB);
}

}  // namespace
}  // namespace sharp::test
