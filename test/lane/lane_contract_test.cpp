// What lane/lane.hpp promises, tried on every lane.

#include <array>
#include <random>
#include <set>

#include "lane/self/self_lane.hpp"
#include "lane/shm/shm_lane.hpp"
#include "lane/stable_memory.hpp"
#include "lane/ucx/ucx_lane.hpp"
#include "support/catch.hpp"
#include "support/control_wire.hpp"
#include "support/deadline.hpp"
#include "support/fake_platform.hpp"
#include "support/messages.hpp"
#include "support/plain_owner.hpp"
#include "support/queue_lane.hpp"

#if SHARP_HAVE_VERBS
#include "lane/verbs/verbs_lane.hpp"
#include "support/fake_verbs.hpp"
#endif

namespace sharp::test {
namespace {

// Each rig has three ends. End 0 sends to the other two.
struct SelfRig {
  static constexpr LaneKind kKind = LaneKind::self;
  Lane& lane(std::size_t /*end*/) const { return *only; }
  static Contact contact(std::size_t /*from*/, std::size_t /*to*/) { return {}; }
  static void progress(std::size_t /*end*/) {}

  std::unique_ptr<Lane> only = make_self_lane();
};

struct ShmRig {
  static constexpr LaneKind kKind = LaneKind::shm;
  Lane& lane(std::size_t end) { return lanes[end]; }
  Contact contact(std::size_t /*from*/, std::size_t to) { return {0, 0, lanes[to].address()}; }
  static void progress(std::size_t /*end*/) {}

  FakePlatform platform;
  std::array<shm::ShmLane, 3> lanes{shm::ShmLane(platform), shm::ShmLane(platform),
                                    shm::ShmLane(platform)};
};

struct QueueRig {
  static constexpr auto kKind = static_cast<LaneKind>(QueueLane::kFirstRow);
  Lane& lane(std::size_t end) { return lanes[end]; }
  Contact contact(std::size_t /*from*/, std::size_t to) { return {0, 0, lanes[to].address()}; }
  static void progress(std::size_t /*end*/) {}

  QueueLane::Type<QueueLane::kFirstRow> type{"queue"};
  std::array<QueueLane, 3> lanes{QueueLane(kKind), QueueLane(kKind), QueueLane(kKind)};
};

template <bool kOnRxm>
struct PeerRigOn {
  static constexpr LaneKind kKind = LaneKind::peer;
  Lane& lane(std::size_t end) { return owners[end].lane(); }
  Contact contact(std::size_t from, std::size_t to) {
    return {to, owners[from].client().insert(owners[to].client().name()), 0};
  }
  void progress(std::size_t end) { owners[end].progress(); }

  IgnoreLeaks of_net;
  std::array<PlainOwner, 3> owners{PlainOwner(0, kOnRxm), PlainOwner(1, kOnRxm),
                                   PlainOwner(2, kOnRxm)};
};

using PeerRig = PeerRigOn<false>;
using FramedPeerRig = PeerRigOn<true>;

// For lanes that make their own connections.
struct ConnectingRig {
  Lane& lane(std::size_t end) { return *lanes[end]; }
  Contact contact(std::size_t from, std::size_t to) {
    return {0, 0, lanes[to]->address(), &wire.link(from, to)};
  }
  void progress(std::size_t end) { wire.deliver(end, *lanes[end]); }

  FakePlatform platform;
  ControlWire wire;
  StableMemory stable;
  Tracer tracer{platform};
#if SHARP_HAVE_VERBS
  FakeFabric fabric;
#endif
  std::array<std::unique_ptr<Lane>, 3> lanes;
};

#if SHARP_HAVE_VERBS
// On fake devices, unless SHARP_TEST_RDMA asks for the real ones.
struct VerbsRig : ConnectingRig {
  static constexpr LaneKind kKind = LaneKind::verbs;
  VerbsRig() {
    const bool is_real = std::getenv("SHARP_TEST_RDMA") != nullptr;  // NOLINT(*-mt-unsafe)
    for (std::unique_ptr<Lane>& made : lanes) {
      made = std::make_unique<verbs::VerbsLane>(
          is_real ? verbs::load_verbs() : fabric.make_verbs({{}}), verbs::Options{},
          verbs::VerbsLane::Surroundings{&platform, &tracer, &stable, [] { return nullptr; }, {}});
    }
  }
};
#define VERBS_RIG , VerbsRig
#else
#define VERBS_RIG
#endif

#if SHARP_HAVE_UCX
struct UcxRig : ConnectingRig {
  static constexpr LaneKind kKind = LaneKind::ucx;
  UcxRig() {
    for (std::unique_ptr<Lane>& made : lanes) made = make_ucx_lane(platform, {});
  }
};
#define UCX_RIG , UcxRig
#else
#define UCX_RIG
#endif

template <class Rig>
struct Ends {
  Ends() {
    for (const std::size_t end : {1U, 2U}) {
      const Contact there = rig.contact(0, end);
      const Contact back = rig.contact(end, 0);
      REQUIRE(rig.lane(0).connect(there) != Lane::Connect::again);
      REQUIRE(rig.lane(end).connect(back) != Lane::Connect::again);
      to[end] = &rig.lane(0).link(there);
      from[end] = &rig.lane(end).link(back);
      REQUIRE(rig.lane(0).connect(there) == Lane::Connect::already_linked);
    }
  }

  void poll() {
    for (const std::size_t end : {0U, 1U, 2U}) {
      rig.progress(end);
      rig.lane(end).poll(arrived);
    }
  }

  template <class Done>
  void until(Done done) {
    poll_until([&] { poll(); }, done);
  }

  // Repeats a call until the lane stops pushing back.
  template <class Call>
  void insist(Call call) {
    Status status = Status::again;
    until([&] { return (status = call()) != Status::again; });
    REQUIRE(status == Status::ok);
  }

  void send(Link& link, std::uint64_t number, std::size_t size) {
    insist([&] {
      return link.send({{number, ~number}}, pattern(size, number), SendHint::fresh, sends);
    });
  }

  void await(std::size_t count) {
    until([&] { return arrived.messages.size() >= count && sends.pending == 0; });
    REQUIRE(arrived.messages.size() == count);
    REQUIRE(sends.status == Status::ok);
  }

  // Each message must be whole, and the only one of its number.
  void check_arrivals() const {
    std::set<std::uint64_t> numbers;
    for (const Message& message : arrived.messages) {
      const std::uint64_t number = message.header.words[0];
      REQUIRE(message.header.words[1] == ~number);
      REQUIRE((payload_of(message) == pattern(message.size, number)));
      REQUIRE(numbers.insert(number).second);
    }
  }

  const TransferCosts& costs() { return rig.lane(0).costs(); }
  bool has_zcopy() { return costs().max_transfer > costs().eager_limit; }

  Completion sends;
  Rig rig;
  Collector arrived;
  std::array<Link*, 3> to{};    // From end 0.
  std::array<Link*, 3> from{};  // Back to it.
};

#define LANE_TEST(name)                                                   \
  TEMPLATE_TEST_CASE(name, "[lanes]", SelfRig, ShmRig, QueueRig, PeerRig, \
                     FramedPeerRig VERBS_RIG UCX_RIG)

LANE_TEST("a lane reports its kind and limits, and holds to them") {
  Ends<TestType> ends;
  const TransferCosts& costs = ends.costs();
  CHECK(ends.rig.lane(0).kind() == TestType::kKind);
  CHECK(ends.to[1]->kind() == TestType::kKind);
  CHECK(ends.rig.lane(0).address() != 0);
  CHECK(costs.eager_limit >= kShortLimit);
  CHECK(costs.eager_limit <= costs.max_transfer);
  CHECK(costs.best_transfer <= costs.max_transfer);

  CHECK(ends.to[1]->send({}, pattern(costs.eager_limit + 1, 0), SendHint::fresh, ends.sends) ==
        Status::exceeds_limit);
  std::vector<std::byte> too_long(costs.max_transfer + 1);
  ClearToSend cts{};
  CHECK(ends.from[1]->expose(too_long, ends.sends, cts) ==
        (ends.has_zcopy() ? Status::exceeds_limit : Status::unsupported));
  CHECK(ends.sends.pending == 0);
}

LANE_TEST("short and bcopy messages arrive whole, both ways") {
  Ends<TestType> ends;
  for (const std::size_t size :
       {0UL, 1UL, kShortLimit, kShortLimit + 1, 256UL, 257UL, ends.costs().eager_limit}) {
    for (const auto& [out, in] :
         {std::pair(ends.to[1], ends.from[1]), std::pair(ends.from[1], ends.to[1])}) {
      ends.send(*out, size, size);
      ends.await(1);
      ends.check_arrivals();
      const Message& message = ends.arrived.messages[0];
      CHECK(message.size == size);
      CHECK(message.from == in);
      CHECK((message.owner != nullptr) == (size > kShortLimit));
      ends.arrived.release_all();
    }
  }
}

LANE_TEST("borrowed payloads stay intact while others come and go") {
  Ends<TestType> ends;
  std::mt19937_64 random(1);
  std::vector<Message>& held = ends.arrived.messages;
  for (std::uint64_t number = 0; number < 600; ++number) {
    const std::size_t before = held.size();
    ends.send(*ends.to[1 + number % 2], number, random() % 1000);
    ends.await(before + 1);
    if (number % 7 == 0) held[random() % held.size()].detach();
    if (held.size() < 40) continue;
    ends.check_arrivals();
    std::swap(held[random() % held.size()], held.back());
    held.back().release();
    held.pop_back();
  }
  ends.arrived.release_all();
}

LANE_TEST("a full lane pushes back, and loses nothing") {
  Ends<TestType> ends;
  ends.send(*ends.to[1], 0, 1);
  ends.await(1);

  std::uint64_t accepted = 1;
  Status status = Status::ok;
  for (; status == Status::ok && accepted < 100000; accepted += status == Status::ok ? 1 : 0) {
    status = ends.to[1]->send({{accepted, ~accepted}}, pattern(100, accepted), SendHint::fresh,
                              ends.sends);
  }
  REQUIRE(status == Status::again);
  ends.await(accepted);
  ends.send(*ends.to[1], accepted, 100);
  ends.await(accepted + 1);
  ends.check_arrivals();
}

LANE_TEST("one payload reaches several readers") {
  Ends<TestType> ends;
  for (const std::size_t end : {1U, 2U}) ends.send(*ends.to[end], end, 0);  // Connects.
  ends.await(2);
  ends.arrived.release_all();

  const std::vector<std::byte> payload = pattern(1000, 9);
  REQUIRE(ends.to[1]->send({}, payload, SendHint::fresh, ends.sends) == Status::ok);
  REQUIRE(ends.to[2]->send({}, payload, SendHint::same_as_last, ends.sends) == Status::ok);
  ends.await(2);
  Message last = ends.arrived.messages.back();
  ends.arrived.messages.pop_back();
  CHECK((payload_of(ends.arrived.messages[0]) == payload));

  // The first reader's release must not free it under the second.
  for (std::uint64_t number = 0; number < 100; ++number) {
    ends.arrived.release_all();
    ends.send(*ends.to[1], number, payload.size());
    ends.await(1);
  }
  CHECK((payload_of(last) == payload));
}

#define ZCOPY_TEST(name) \
  TEMPLATE_TEST_CASE(name, "[lanes]", SelfRig, PeerRig, FramedPeerRig VERBS_RIG UCX_RIG)

ZCOPY_TEST("zcopy data lands in the buffer of its clear-to-send") {
  Ends<TestType> ends;
  REQUIRE(ends.has_zcopy());
  const std::array sizes{ends.costs().eager_limit + 1, ends.costs().max_transfer};
  std::array<std::vector<std::byte>, 2> buffers;
  std::array<ClearToSend, 2> clears{};
  Completion receives;
  for (const std::size_t i : {0U, 1U}) {
    buffers[i].resize(sizes[i]);
    ends.insist([&] { return ends.from[1]->expose(buffers[i], receives, clears[i]); });
  }
  CHECK(receives.pending == 2);

  const std::array data{pattern(sizes[0], 0), pattern(sizes[1], 1)};
  for (const std::size_t i : {1U, 0U}) {
    ends.insist([&] { return ends.to[1]->put(clears[i], data[i], ends.sends); });
  }
  ends.until([&] { return receives.pending == 0; });
  ends.await(0);
  CHECK(receives.status == Status::ok);
  CHECK((buffers == data));
}

ZCOPY_TEST("a zcopy receive that is declined or canceled fails, and its buffer is left alone") {
  Ends<TestType> ends;
  ends.send(*ends.to[1], 0, 0);
  ends.await(1);
  const std::vector<std::byte> untouched = pattern(ends.costs().max_transfer, 1);
  const std::vector<std::byte> late = pattern(untouched.size(), 2);
  std::vector<std::byte> buffer = untouched;
  Completion receive;
  ClearToSend cts{};
  ends.insist([&] { return ends.from[1]->expose(buffer, receive, cts); });

  const bool declines = GENERATE(true, false);
  if (declines) {
    ends.to[1]->decline(cts);
  } else {
    ends.rig.lane(1).cancel(receive);
  }
  ends.until([&] { return receive.pending == 0; });
  CHECK(receive.status == Status::canceled);

  if (!declines) ends.insist([&] { return ends.to[1]->put(cts, late, ends.sends); });
  ends.until([&] { return ends.sends.pending == 0; });
  ends.sends = {};                 // That put may fail,
  ends.send(*ends.to[1], 1, 100);  // but the link goes on working.
  ends.await(2);
  CHECK((buffer == untouched));
}

}  // namespace
}  // namespace sharp::test
