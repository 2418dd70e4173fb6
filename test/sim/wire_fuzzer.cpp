#include "sim/wire_fuzzer.hpp"

#include <algorithm>

#include "base/digest.hpp"
#include "lane/shm/shm_lane.hpp"
#include "lane/tagged/tagged_lane.hpp"
#include "sim/simulation.hpp"
#include "support/fake_platform.hpp"
#include "support/fuzz_script.hpp"

namespace sharp::sim {
namespace {

using test::require;
using test::Script;

// Reads every byte that it is given.
struct Reader final : MessageSink {
  void deliver(Message& message) override {
    require(message.size <= longest, "a message is longer than its lane carries");
    digest.add(message.payload());
    message.release();
  }

  std::size_t longest = 0;
  Digest digest;
};

// A join and some collectives, with a member so late that there is every kind of control message.
void fuzz_engine(Script& script) {
  TransferCosts remote = kVerbsCosts;
  remote.best_transfer = remote.max_transfer = 16 * KiB;
  Simulation world({.hosts = {0, 0, 1}, .remote = remote, .seed = script.next()},
                   [](Rank, Settings& settings) { settings.timeout = std::chrono::seconds(3); });
  int spared = script.next();
  world.network().tap = [&](Packet& packet) {
    if (spared-- > 0 || script.empty()) return;
    spared = script.next() % 16;
    const int how = script.next();
    if ((how & 1) != 0) world.network().inject(packet, Duration(script.next<std::uint32_t>()));
    if ((how & 2) != 0) script.damage(std::as_writable_bytes(std::span(packet.header.words)));
    if ((how & 4) != 0) script.damage(packet.payload);
    if ((how & 24) == 0) packet.payload.resize(script.next<std::uint16_t>() % 300);
  };

  Works joins;
  for (const Rank node : world.everybody()) {
    if (node == 2) world.run_for(std::chrono::milliseconds(600));
    joins.push_back(&world.start_join(node, world.everybody(), "key"));
  }
  require(world.finish(joins), "a join hangs");
  Works works;
  for (const Work* join : joins) {
    if (join->node == 2) world.run_for(std::chrono::milliseconds(600));
    if (!join->succeeded()) continue;
    works.push_back(&world.start(*join, tools::Exercise::Terms{FI_ALLREDUCE, 3, 12000}));
    works.push_back(&world.start(*join, tools::Exercise::Terms{FI_GATHER, 3, 2, 1}));
    works.push_back(&world.start(
        *join, Arguments{Collective::allgather, DataType::int8, ReduceOp::bor, 0, join->node}));
  }
  require(world.finish(works), "a collective hangs");
}

// Its transport is the caller.
class LoopedLane final : public TaggedLane {
 public:
  static constexpr std::size_t kEagerLimit = 100;

  LoopedLane()
      : TaggedLane(LaneKind::peer, {.eager_limit = kEagerLimit, .max_transfer = 1000}, 1, 0) {}
  Link& link(const Contact& peer) override { return link_to(peer.name, peer.fabric_address); }

  std::vector<std::pair<std::vector<std::byte>, void*>> sent;
  std::vector<std::pair<MutableBytes, void*>> posted;

 private:
  Status start_send(std::uint64_t /*to*/, std::uint64_t /*tag*/, Bytes data,
                    void* context) override {
    sent.emplace_back(std::vector(data.begin(), data.end()), context);
    return Status::ok;
  }
  Status start_receive(std::uint64_t /*tag*/, MutableBytes buffer, void* context) override {
    posted.emplace_back(buffer, context);
    return Status::ok;
  }
  void cancel_receive(void* /*context*/) override {}
};

void fuzz_frames(Script& script) {
  LoopedLane lane;
  Reader reader;
  reader.longest = LoopedLane::kEagerLimit;
  Link& link = lane.link({1, 1, 0});
  while (!script.empty()) {
    const std::vector<std::byte> data(1 + script.next<std::uint16_t>() % 1000, std::byte{7});
    std::vector<std::byte> target(data.size());
    Completion sends;
    Completion receive;
    ClearToSend cts{};
    link.expose(target, receive, cts);
    link.put(cts, data, sends);
    link.send({}, Bytes(data).first(data.size() % LoopedLane::kEagerLimit), SendHint::fresh, sends);

    for (auto& [frame, context] : std::exchange(lane.sent, {})) {
      lane.complete(context, 0, Status::ok);
      const int how = script.next();
      if (how % 4 == 0) script.damage(MutableBytes(frame).first(sizeof(TaggedLane::Frame)));
      for (int copies = how % 7 == 0 ? 2 : 1; copies > 0; --copies) {
        lane.poll(reader);
        const auto [buffer, waiter] = lane.posted.back();
        lane.posted.pop_back();
        std::ranges::fill(buffer, std::byte{7});
        copy_bytes(buffer.data(), frame);
        lane.complete(waiter, how % 5 == 0 ? script.next() : frame.size(), Status::ok);
      }
    }
    lane.poll(reader);
    require(receive.pending > 0 || receive.status != Status::ok || target == data,
            "a transfer has succeeded with a piece missing");
    lane.cancel(receive);
  }
}

// Writes a peer's side of a link by hand.
void fuzz_cells(Script& script) {
  test::FakePlatform platform;
  shm::ShmLane lane(platform, 4 * MiB);
  shm::Segment segment(platform, MiB);
  const shm::DescriptorSocket socket(platform.random());
  const shm::Segment::Piece piece = segment.allocate(sizeof(shm::Outbox));
  const std::size_t place =
      script.next() % 4 == 0 ? script.next<std::uint32_t>() % (2 * MiB) : piece.offset;
  const Contact peer{0, 0, socket.address()};
  lane.connect(peer);
  shm::DescriptorSocket::send(lane.address(), {socket.address(), place}, segment.file());
  Link* link = nullptr;
  try {
    link = &lane.link(peer);
  } catch (const Error&) {
    return;
  }

  auto& outbox = *reinterpret_cast<shm::Outbox*>(piece.memory);
  Reader reader;
  reader.longest = kShmCosts.eager_limit;
  const std::array<std::byte, 300> payload{};
  for (std::uint32_t number = 0; !script.empty(); ++number) {
    shm::Cell& cell = outbox.cells[number % shm::kCells];
    const auto any_size = [&] { return script.next<std::uint32_t>() >> script.next() % 32; };
    cell.size = any_size();
    const shm::SlotReference reference{static_cast<std::uint16_t>(any_size()),
                                       static_cast<shm::SlotReference::Terms>(script.next() % 4),
                                       any_size()};
    copy_bytes(cell.payload.data(), bytes_of(reference));
    cell.stamp = number + 1;
    outbox.cells_read = any_size();
    outbox.slots_returned[0] = script.next<std::uint64_t>();
    lane.poll(reader);
    Completion sends;
    link->send({}, payload, SendHint::single_reader, sends);
  }
}

}  // namespace

void fuzz_wire(Bytes input) {
  Script script(input);
  switch (script.next() % 4) {
    case 0: return fuzz_frames(script);
    case 1: return fuzz_cells(script);
    default: return fuzz_engine(script);
  }
}

}  // namespace sharp::sim

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  sharp::sim::fuzz_wire(std::as_bytes(std::span(data, size)));
  return 0;
}
