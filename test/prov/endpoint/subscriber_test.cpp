// The records, as a tool sees them through sharp/ext.h.

#include <array>
#include <map>
#include <set>
#include <tuple>

#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "support/recorder.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

TEST_CASE("every pair's records agree with each other and with the ring's plan",
          "[subscriber][each lane]") {
  const std::string lane = GENERATE(from_range(lanes_under_test()));
  const std::size_t bytes = GENERATE(48U, 24000U, 3000000U);
  CAPTURE(lane, bytes);
  Recorder recorder;
  World world(3, {.settings = {{"FI_SHARP_LANES", lane},
                               {"FI_SHARP_ALGO", "ring"},
                               {"FI_SHARP_VERBS_THRESHOLD", "0"}}});
  const Team team = world.join();
  for (std::size_t rank = 0; rank < 3; ++rank) world[rank].subscribe(recorder);
  REQUIRE(world.reduces_correctly(team, bytes / 4));

  const std::map<std::string, int> lanes{{"shm", SHARP_LANE_SHM},
                                         {"verbs", SHARP_LANE_VERBS},
                                         {"ucx", SHARP_LANE_UCX},
                                         {"peer", SHARP_LANE_PEER}};
  using Pair = std::pair<std::uint32_t, std::uint32_t>;
  std::array<std::map<Pair, std::size_t>, 2> totals;
  std::array<std::multiset<std::tuple<Pair, std::uint32_t, int, int, std::uint32_t, std::uint64_t,
                                      std::uint64_t>>,
             2>
      messages;
  for (const Recorder::Entry& entry : recorder.of(SHARP_TRACE_TRANSFER)) {
    const sharp_trace_transfer& end = entry.as.transfer;
    REQUIRE(entry.status == SHARP_UCS_OK);
    REQUIRE(entry.begin <= entry.end);
    REQUIRE(end.lane == lanes.at(lane));
    REQUIRE(end.collective == FI_ALLREDUCE);
    REQUIRE(end.group == recorder.of(SHARP_TRACE_COLLECTIVE).at(0).as.collective.group);
    const Pair pair =
        end.direction == SHARP_DIRECTION_SEND ? Pair(end.rank, end.peer) : Pair(end.peer, end.rank);
    totals.at(end.direction)[pair] += end.bytes;
    messages.at(end.direction)
        .emplace(pair, end.message, end.kind, end.tier, end.bytes, end.remote_address, end.key);
  }
  const std::size_t planned = bytes / 3 * 4;  // Two passes of two steps, each with a third.
  CHECK(totals[SHARP_DIRECTION_SEND] ==
        std::map<Pair, std::size_t>{{{0, 1}, planned}, {{1, 2}, planned}, {{2, 0}, planned}});
  CHECK(totals[SHARP_DIRECTION_RECEIVE] == totals[SHARP_DIRECTION_SEND]);
  CHECK(messages[SHARP_DIRECTION_RECEIVE] == messages[SHARP_DIRECTION_SEND]);
  CHECK(recorder.of(SHARP_TRACE_COLLECTIVE).size() == 3);
}

TEST_CASE("endpoints, interfaces, connections, joins and groups have records",
          "[subscriber][each lane]") {
  const std::string lane = GENERATE(from_range(lanes_under_test()));
  CAPTURE(lane);
  Recorder first;
  Recorder second;
  {
    World world(2, {.settings = {{"FI_SHARP_LANES", lane}, {"FI_SHARP_VERBS_THRESHOLD", "0"}}});
    world[0].subscribe(first);
    world[1].subscribe(second);
    REQUIRE(world.reduces_correctly(world.join(), 100000));
  }
  REQUIRE(first.of(SHARP_TRACE_ENDPOINT).size() == 1);
  CHECK_THAT(first.of(SHARP_TRACE_ENDPOINT)[0].words, contains("://"));
  CHECK(first.of(SHARP_TRACE_INTERFACE).size() >= 2);
  REQUIRE(first.of(SHARP_TRACE_JOIN).size() == 1);
  CHECK(first.of(SHARP_TRACE_JOIN)[0].status == SHARP_UCS_OK);
  CHECK(first.of(SHARP_TRACE_GROUP).at(0).as.group.group ==
        second.of(SHARP_TRACE_GROUP).at(0).as.group.group);
  CHECK(first.of(SHARP_TRACE_REGISTRATION).empty() == (lane != "verbs"));
  if (lane == "peer") return;  // Its connections are the inner provider's.
  CHECK(first.of(SHARP_TRACE_CONNECTION).at(0).as.connection.peer ==
        second.of(SHARP_TRACE_ENDPOINT).at(0).as.endpoint.name);
}

TEST_CASE("point-to-point operations are recorded, and keep their contexts", "[subscriber]") {
  Recorder sender;
  Recorder receiver;
  World world(2,
              {.client = {.caps = FI_TAGGED, .cq_format = FI_CQ_FORMAT_TAGGED, .bind_eq = false}});
  world[0].subscribe(sender);
  world[1].subscribe(receiver);
  std::array<char, 100> buffer{};
  std::array<Call, 3> calls;
  const auto receive = [&](std::uint64_t tag, Call& call) {
    return fi_trecv(world[1].ep.get(), buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, tag,
                    1, &call);
  };
  REQUIRE(receive(6, calls[0]) == 0);
  REQUIRE(receive(8, calls[1]) == 0);
  poll_until([&] { world.progress(); },
             [&] {
               return fi_tsend(world[0].ep.get(), "hello", 5, nullptr, world[0].address_of[1], 7,
                               &calls[2]) == 0;
             });
  CHECK(world.await(calls[0]) == 0);
  CHECK(world.await(calls[2]) == 0);
  REQUIRE(fi_cancel(&world[1].ep->fid, &calls[1]) == 0);
  CHECK(world.await(calls[1]) == FI_ECANCELED);

  REQUIRE(sender.ended.size() == 1);
  REQUIRE(receiver.ended.size() == 2);
  for (const Recorder* recorder : {&sender, &receiver}) {
    const sharp_trace_point_to_point& end = recorder->ended[0].as.point_to_point;
    CHECK(end.kind == SHARP_KIND_TAGGED);
    CHECK(end.key == 7);
    CHECK(end.bytes == 5);
    CHECK(end.direction == (recorder == &sender ? SHARP_DIRECTION_SEND : SHARP_DIRECTION_RECEIVE));
  }
  CHECK(receiver.ended[1].status == SHARP_UCS_ERR_CANCELED);
}

TEST_CASE("a subscriber that leaves hears no more", "[subscriber]") {
  Recorder leaver;
  Recorder stayer;
  World world(2);
  const Team team = world.join();
  world[0].subscribe(leaver);
  world[0].subscribe(stayer);
  const sharp_ops_ep& ops = *world[0].extension();
  REQUIRE(ops.unsubscribe(world[0].ep.get(), Recorder::listen, &leaver) == 0);
  CHECK(ops.unsubscribe(world[0].ep.get(), Recorder::listen, &leaver) == -FI_ENOENT);
  CHECK(ops.subscribe(world[0].ep.get(), nullptr, nullptr) == -FI_EINVAL);
  REQUIRE(world.reduces_correctly(team, 10));
  CHECK(leaver.ended.empty());
  CHECK(stayer.of(SHARP_TRACE_COLLECTIVE).size() == 1);
}

}  // namespace
}  // namespace sharp::test
