#include "lane/peer/peer_lane.hpp"

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <utility>

namespace sharp {
namespace {

constexpr std::uint64_t kFrameTag = 0;

// Names the sender itself, because its first message may come before its address is known here.
struct Frame {
  std::uint64_t sender;
  std::uint64_t transfer;  // Zero for a message. Otherwise `header` is this piece's offset.
  Header header;
};

// The words of a ticket.
constexpr std::size_t kId = 0;
constexpr std::size_t kIsFramed = 1;

// Groups that wait for a late member hold their receives, and must not use up the owner's.
constexpr std::uint32_t kMaxDirectReceives = 128;

// Beyond 16 KiB rxm has a rendezvous of its own. That takes three more trips, never ends if the
// peer closes meanwhile, and in 1.17 crashes an endpoint that closes in the middle of it.
constexpr std::size_t kRxmEagerLimit = 16 * KiB;

// Those of TCP, the slowest that the owner is likely to use.
LaneCosts costs_for(std::uint32_t protocol) {
  LaneCosts costs{
      .latency_ns = 6000,
      .message_ns = 2000,
      .byte_ps = 120,
      .eager_limit = 64 * KiB,  // About where copying twice costs more than asking first.
      .best_transfer = 512 * KiB,
      .max_transfer = 1 * MiB};
  if (protocol == FI_PROTO_RXM) costs.eager_limit = kRxmEagerLimit - sizeof(Frame);
  return costs;
}

Status status_of(ssize_t code) {
  switch (code) {
    case 0: return Status::ok;
    case -FI_EAGAIN: return Status::again;
    case -FI_ENOMEM: return Status::no_memory;
    default: return Status::io_error;
  }
}

// An iovec has no const form. The owner only reads what it sends.
MutableBytes for_sending(Bytes data) {
  return {const_cast<std::byte*>(data.data()), data.size()};  // NOLINT(*-const-cast)
}

}  // namespace

PeerLane::PeerLane(fid_ep& owner, std::uint64_t name, std::uint32_t protocol)
    : Lane(LaneKind::peer, costs_for(protocol)),
      owner_(&owner),
      name_(name),
      inbox_(sizeof(Frame) + costs().eager_limit, 2 * kPostedReceives + 2 * kMaxFramesOut),
      requests_(8 * std::size_t{kPostedReceives}),
      direct_receives_left_(protocol == FI_PROTO_RXM ? 0 : kMaxDirectReceives) {}

Link& PeerLane::link(const Contact& peer) {
  PeerLink& link = link_named(peer.name);
  link.address_ = peer.fabric_address;
  return link;
}

void PeerLane::forget(fi_addr_t address) {
  for (auto& [name, link] : links_) {
    if (link.address_ == address) link.address_ = FI_ADDR_NOTAVAIL;
  }
}

Status PeerLane::PeerLink::send(const Header& header, Bytes payload, Payload /*novelty*/,
                                Completion& completion) {
  if (payload.size() > lane_->costs().eager_limit) return Status::exceeds_limit;
  return send_frame(0, header, payload, &completion);
}

Status PeerLane::PeerLink::send_frame(std::uint64_t transfer, const Header& header, Bytes payload,
                                      Completion* completion) {
  if (frames_out_ == kMaxFramesOut) return Status::again;
  const std::uint32_t slot = lane_->inbox_.take_slot();
  const MutableBytes frame = lane_->inbox_.memory(slot).first(sizeof(Frame) + payload.size());
  copy_bytes(frame.data(), bytes_of(Frame{lane_->name_, transfer, header}));
  copy_bytes(frame.data() + sizeof(Frame), payload);
  return lane_->post({Request::Kind::frame_out, slot, kFrameTag, frame, completion, this});
}

Status PeerLane::PeerLink::expose(MutableBytes buffer, Completion& completion, Ticket& ticket) {
  if (buffer.size() > lane_->costs().max_transfer) return Status::exceeds_limit;
  const std::uint64_t id = ++lane_->last_tag_;
  const bool is_direct =
      lane_->direct_receives_left_ > 0 &&
      lane_->post({Request::Kind::data_in, 0, id, buffer, &completion}) == Status::ok;
  if (!is_direct) lane_->framed_.expect(*this, id, buffer, completion);
  ticket.words[kId] = id;
  ticket.words[kIsFramed] = is_direct ? 0 : 1;
  return Status::ok;
}

Status PeerLane::PeerLink::put(const Ticket& ticket, Bytes data, Completion& completion) {
  if (ticket.words[kIsFramed] == 0) {
    return lane_->post(
        {Request::Kind::data_out, 0, ticket.words[kId], for_sending(data), &completion, this});
  }
  lane_->framed_.queue(*this, ticket.words[kId], data, completion);
  lane_->send_pieces();
  return Status::ok;
}

void PeerLane::PeerLink::decline(const Ticket& ticket) {
  if (ticket.words[kIsFramed] == 0) {
    lane_->post({Request::Kind::data_out, 0, ticket.words[kId], {}, nullptr, this});
  } else {
    send_frame(ticket.words[kId], {}, {}, nullptr);
  }
}

void PeerLane::send_pieces() {
  framed_.send_pieces(costs().eager_limit, [](Link& to, std::uint64_t id, std::size_t offset,
                                              Bytes piece, Completion& completion) {
    return static_cast<PeerLink&>(to).send_frame(id, {{offset}}, piece, &completion);
  });
}

Status PeerLane::post(const Request& request) {
  using enum Request::Kind;
  Request& posted = requests_.take();
  posted = request;

  const fi_addr_t address = request.to != nullptr ? request.to->address_ : FI_ADDR_UNSPEC;
  const iovec memory{request.memory.data(), request.memory.size()};
  const fi_msg_tagged message{&memory, nullptr, 1, address, request.tag, 0, &posted, 0};
  Status status = Status::unreachable;
  if (request.to == nullptr) {
    status = status_of(fi_trecvmsg(owner_, &message, FI_PEER_TRANSFER));
  } else if (address != FI_ADDR_NOTAVAIL) {
    status = status_of(fi_tsendmsg(owner_, &message, FI_PEER_TRANSFER));
  }

  if (status == Status::ok) {
    if (request.completion != nullptr) ++request.completion->pending;
    if (request.kind == frame_out) ++request.to->frames_out_;
    if (request.kind == data_in) --direct_receives_left_;
  } else {
    if (request.kind == frame_out || request.kind == frame_in) inbox_.free_slot(request.slot);
    posted = {};
    requests_.give_back(posted);
  }
  return status;
}

void PeerLane::complete(void* context, std::size_t length, Status status) {
  auto& posted = *static_cast<Request*>(context);
  const Request request = std::exchange(posted, {});
  requests_.give_back(posted);

  if (request.completion != nullptr) {
    const bool declined = request.kind == Request::Kind::data_in && length != request.memory.size();
    request.completion->finish(status == Status::ok && declined ? Status::canceled : status);
  }

  if (request.kind == Request::Kind::data_in) ++direct_receives_left_;
  if (request.kind == Request::Kind::frame_out) {
    --request.to->frames_out_;
    inbox_.free_slot(request.slot);
  } else if (request.kind == Request::Kind::frame_in) {
    --posted_;
    open_frame(request.slot, status == Status::ok ? length : 0);
  } else if (request.kind == Request::Kind::data_in && status == Status::canceled) {
    // The ticket is out, so its data may still come. With no receive to match it, some providers
    // would keep it for ever, and others would stop reading that connection.
    post({Request::Kind::draining, 0, request.tag, drain_.reserve(costs().max_transfer), nullptr});
  }
}

void PeerLane::open_frame(std::uint32_t slot, std::size_t length) {
  const Bytes memory = inbox_.memory(slot);
  if (length < sizeof(Frame) || length > memory.size()) {
    inbox_.free_slot(slot);
    return;
  }
  const auto frame = load<Frame>(memory.data());
  const Bytes payload = memory.first(length).subspan(sizeof(Frame));
  if (frame.transfer == 0) {
    inbox_.push(link_named(frame.sender), frame.header, payload, slot);
  } else {
    framed_.take_piece(link_named(frame.sender), frame.transfer, frame.header.words[0], payload);
    inbox_.free_slot(slot);
  }
}

void PeerLane::post_receives() {
  for (; posted_ < kPostedReceives; ++posted_) {
    const std::uint32_t slot = inbox_.take_slot();
    if (post({Request::Kind::frame_in, slot, kFrameTag, inbox_.memory(slot), nullptr}) !=
        Status::ok) {
      return;  // The next poll tries again.
    }
  }
}

bool PeerLane::poll(MessageSink& sink) {
  post_receives();
  if (framed_.has_pieces_to_send()) send_pieces();
  return inbox_.deliver_to(sink);
}

void PeerLane::cancel(Completion& completion) {
  framed_.cancel(completion);
  requests_.for_each([&](Request& request) {
    if (request.completion != &completion) return;
    if (request.kind == Request::Kind::frame_out) {
      request.completion = nullptr;  // It has its own copy of the data.
      completion.finish(Status::canceled);
    } else if (request.kind == Request::Kind::data_in) {
      fi_cancel(&owner_->fid, &request);
    }
  });
}

}  // namespace sharp
