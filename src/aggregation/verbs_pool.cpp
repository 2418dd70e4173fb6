#include "aggregation/verbs_pool.hpp"

#include <algorithm>

#include "aggregation/verbs_wire.hpp"
#include "lane/costs.hpp"
#include "lane/verbs/placement.hpp"

namespace sharp::aggregation {
namespace {

// All payloads go by rendezvous, so no peer that keeps to the protocol sends a message.
class DiscardingSink final : public MessageSink {
 public:
  void deliver(Message& message) override { message.release(); }
};

verbs::Options pool_options(verbs::Options options, Duration timeout, std::size_t peers) {
  options.use = verbs::Use::always;
  options.least_connections = peers;
  options.accepts_strangers = false;
  options.recovery_time = timeout;
  // The device gives up within half of the time-out, which leaves time to try the other ports.
  verbs::PathOptions& path = options.path;
  while (path.timeout > 1 && (path.retries + 1) * Duration(4096L << path.timeout) > timeout / 2) {
    --path.timeout;
  }
  return options;
}

}  // namespace

Status VerbsPool::SetupLink::send(const Header& /*header*/, Bytes payload, SendHint /*hint*/,
                                  Completion& /*completion*/) {
  if (connection == nullptr || failure) return Status::ok;
  try {
    connection->send(lane_frame(LaneStep::handshake, payload), payload);
  } catch (const Error& error) {
    failure = error;
  }
  return Status::ok;
}

// A port has a receive buffer for each peer, beside a first 80 and up to 512. The rest is an
// estimate of what drivers take for their queues.
std::size_t VerbsPool::memory_for(std::size_t peers) {
  constexpr std::size_t kReceiveBuffer = sizeof(Header) + kVerbsCosts.eager_limit;
  constexpr std::size_t kSharedQueues = 256 * KiB;
  constexpr std::size_t kQueuePair = 16 * KiB;
  const std::size_t receives = std::min<std::size_t>(peers + 80, 512);
  return verbs::kMaxRails * (receives * kReceiveBuffer + kSharedQueues + peers * kQueuePair);
}

VerbsPool::VerbsPool(const Surroundings& surroundings, std::size_t peers)
    : platform_(surroundings.platform), timeout_(surroundings.timeout) {
  const verbs::Options options = pool_options(surroundings.options, timeout_, peers);
  const LaneEnvironment environment{platform_, surroundings.tracer, surroundings.stable, &options,
                                    [](LaneKind /*kind*/) { return Header{}; }};
  auto open = surroundings.open;
  if (!open) open = lane_types()[index(LaneKind::verbs)].open;
  if (!open) throw Error(Status::unsupported, "this build does not have the verbs lane");
  lane_ = open(environment);
}

Link& VerbsPool::link(SetupLink& setup, std::uint64_t peer_address) {
  if (peer_address == 0 || peer_address == lane_->address() ||
      std::ranges::count(setup_links_, peer_address, &SetupLink::peer_address) > 0) {
    throw Error(Status::invalid, "sent an RDMA address that is not its own");
  }
  const Contact peer{
      .name = peer_address, .fabric_address = 0, .lane_address = peer_address, .setup = &setup};
  try {
    lane_->connect(peer);
  } catch (const Error& error) {
    throw Error(error.status(), "cannot be reached by RDMA: {}", error.what());
  }
  setup.peer_address = peer_address;
  return lane_->link(peer);
}

void VerbsPool::poll() {
  DiscardingSink sink;
  lane_->poll(sink);
}

}  // namespace sharp::aggregation
