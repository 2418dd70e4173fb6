#include "lane/peer/peer_lane.hpp"

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "lane/costs.hpp"

namespace sharp {
namespace {

// Beyond 16 KiB rxm has a rendezvous of its own. That takes three more trips, never ends if the
// peer closes meanwhile, and in 1.17 crashes an endpoint that closes in the middle of it.
constexpr std::size_t kRxmEagerLimit = 16 * KiB - sizeof(TaggedLane::Frame);

TransferCosts costs_for(const PeerLane::Network& network) {
  TransferCosts costs = network.is_rdma ? kFabricCosts : kPeerCosts;
  if (network.protocol == FI_PROTO_RXM) costs.eager_limit = kRxmEagerLimit;
  return costs;
}

Status status_of(ssize_t code) {
  switch (code) {
    case 0: return Status::ok;
    case -FI_EAGAIN: return Status::again;
    case -FI_ENOMEM: return Status::no_memory;
    case -FI_ECONNREFUSED:
    case -FI_ECONNRESET:
    case -FI_EHOSTUNREACH:
    case -FI_ENOTCONN: return Status::unreachable;
    default: return Status::io_error;
  }
}

// When two endpoints of tcp or net connect to each other at once, one of them may take the other's
// request for that of a new process, and close the connection that has just been made. It goes by a
// process id that an earlier, closed connection has left in recycled memory (1.17 to 2.6).
bool may_drop_new_connections(std::uint32_t protocol) {
  return protocol == FI_PROTO_XNET;
}

Status send_through(fid_ep& owner, fi_addr_t to, std::uint64_t tag, Bytes data, void* context,
                    std::uint64_t flags) {
  const iovec memory{const_cast<std::byte*>(data.data()), data.size()};  // NOLINT(*-const-cast)
  const fi_msg_tagged message{&memory, nullptr, 1, to, tag, 0, context, 0};
  return status_of(fi_tsendmsg(&owner, &message, FI_PEER_TRANSFER | flags));
}

}  // namespace

PeerLane::PeerLane(fid_ep& owner, std::uint64_t name, const Network& network, Helper* helper)
    : TaggedLane(LaneKind::peer, costs_for(network), name,
                 network.protocol == FI_PROTO_RXM ? 0 : kDirectReceives),
      owner_(&owner),
      helper_(helper),
      needs_handshake_(helper != nullptr && may_drop_new_connections(network.protocol)) {
  set_speed(network.speed);
}

Status PeerLane::start_send(std::uint64_t to, std::uint64_t tag, Bytes data, void* context) {
  return send_through(*owner_, to, tag, data, context, 0);
}

Status PeerLane::start_handshake(std::uint64_t to, std::uint64_t tag, Bytes data, void* context) {
  return send_through(*owner_, to, tag, data, context, FI_DELIVERY_COMPLETE);
}

Status PeerLane::start_receive(std::uint64_t tag, MutableBytes buffer, void* context) {
  const iovec memory{buffer.data(), buffer.size()};
  const fi_msg_tagged message{&memory, nullptr, 1, FI_ADDR_UNSPEC, tag, 0, context, 0};
  return status_of(fi_trecvmsg(owner_, &message, FI_PEER_TRANSFER));
}

}  // namespace sharp
