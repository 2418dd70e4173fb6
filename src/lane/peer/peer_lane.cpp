#include "lane/peer/peer_lane.hpp"

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

namespace sharp {
namespace {

// Beyond 16 KiB rxm has a rendezvous of its own. That takes three more trips, never ends if the
// peer closes meanwhile, and in 1.17 crashes an endpoint that closes in the middle of it.
constexpr std::size_t kRxmEagerLimit = 16 * KiB - sizeof(TaggedLane::Frame);
// About where copying twice costs more than asking first.
constexpr std::size_t kEagerLimit = 64 * KiB;

// Those of TCP, the slowest that the owner is likely to use.
LaneCosts costs_for(std::uint32_t protocol) {
  return {.latency_ns = 6000,
          .message_ns = 2000,
          .byte_ps = 120,
          .eager_limit = protocol == FI_PROTO_RXM ? kRxmEagerLimit : kEagerLimit,
          .best_transfer = 512 * KiB,
          .max_transfer = 1 * MiB};
}

Status status_of(ssize_t code) {
  switch (code) {
    case 0: return Status::ok;
    case -FI_EAGAIN: return Status::again;
    case -FI_ENOMEM: return Status::no_memory;
    default: return Status::io_error;
  }
}

}  // namespace

PeerLane::PeerLane(fid_ep& owner, std::uint64_t name, std::uint32_t protocol)
    : TaggedLane(LaneKind::peer, costs_for(protocol), name,
                 protocol == FI_PROTO_RXM ? 0 : kDirectReceives),
      owner_(&owner) {}

Status PeerLane::start_send(std::uint64_t to, std::uint64_t tag, Bytes data, void* context) {
  const iovec memory{const_cast<std::byte*>(data.data()), data.size()};  // NOLINT(*-const-cast)
  const fi_msg_tagged message{&memory, nullptr, 1, to, tag, 0, context, 0};
  return status_of(fi_tsendmsg(owner_, &message, FI_PEER_TRANSFER));
}

Status PeerLane::start_receive(std::uint64_t tag, MutableBytes buffer, void* context) {
  const iovec memory{buffer.data(), buffer.size()};
  const fi_msg_tagged message{&memory, nullptr, 1, FI_ADDR_UNSPEC, tag, 0, context, 0};
  return status_of(fi_trecvmsg(owner_, &message, FI_PEER_TRANSFER));
}

}  // namespace sharp
