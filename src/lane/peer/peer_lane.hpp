#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>

#include <cstdint>
#include <unordered_map>

#include "base/pool.hpp"
#include "lane/inbox.hpp"
#include "lane/lane.hpp"
#include "lane/peer/framed_transfers.hpp"

namespace sharp {

// Tagged messages through the owner's endpoint, flagged FI_PEER_TRANSFER as fi_peer(3) describes.
// It reaches whatever the owner reaches, and so carries all set-up as well.
//
//   tag 0        a Frame and its payload, into one of the receives that are always posted
//   tag 1, 2...  the data for one exposed buffer, straight into it: the tag is the ticket
//
// An exposed buffer that gets no receive of its own is filled from frames instead.
//
// The owner must have stopped, and dropped all transfers, before this is destroyed.
class PeerLane final : public Lane {
 public:
  // How many of the owner's receives this lane cannot do without.
  static constexpr std::uint32_t kPostedReceives = 32;

  // `name` is the digest by which others know the owner's endpoint, and `protocol` is its FI_PROTO_
  // value, which all endpoints that can talk to each other share.
  PeerLane(fid_ep& owner, std::uint64_t name, std::uint32_t protocol);

  Link& link(const Contact& peer) override;
  bool poll(MessageSink& sink) override;
  void cancel(Completion& completion) override;

  // The owner's word on the transfer that was posted with `context`.
  void complete(void* context, std::size_t length, Status status);
  // Sends to this address fail from now on, until a join names it again.
  void forget(fi_addr_t address);

 private:
  // Some providers queue without limit. Ours is for each link, so one deaf peer blocks no other.
  static constexpr std::uint32_t kMaxFramesOut = 64;

  class PeerLink final : public Link {
   public:
    explicit PeerLink(PeerLane& lane) : Link(LaneKind::peer), lane_(&lane) {}

    Status send(const Header& header, Bytes payload, Payload novelty,
                Completion& completion) override;
    Status expose(MutableBytes buffer, Completion& completion, Ticket& ticket) override;
    Status put(const Ticket& ticket, Bytes data, Completion& completion) override;
    void decline(const Ticket& ticket) override;

   private:
    friend class PeerLane;

    Status send_frame(std::uint64_t transfer, const Header& header, Bytes payload,
                      Completion* completion);

    PeerLane* lane_;
    fi_addr_t address_ = FI_ADDR_NOTAVAIL;
    std::uint32_t frames_out_ = 0;
  };

  // One transfer that the owner has.
  struct Request {
    enum class Kind : std::uint8_t { unused, frame_out, frame_in, data_out, data_in, draining };

    Kind kind = Kind::unused;
    std::uint32_t slot = 0;  // Of a frame.
    std::uint64_t tag = 0;
    MutableBytes memory{};
    Completion* completion = nullptr;  // Null if nobody is waiting.
    PeerLink* to = nullptr;            // Null for a receive.
  };

  // Hands a transfer to the owner. Takes over the slot of a frame, whatever the outcome.
  Status post(const Request& request);
  void post_receives();
  void send_pieces();
  void open_frame(std::uint32_t slot, std::size_t length);
  PeerLink& link_named(std::uint64_t name) { return links_.try_emplace(name, *this).first->second; }

  fid_ep* owner_;
  std::uint64_t name_;
  std::unordered_map<std::uint64_t, PeerLink> links_;
  Inbox inbox_;
  Pool<Request> requests_;
  FramedTransfers framed_;
  ScratchBuffer drain_;  // Receives the data that comes for canceled transfers.
  std::uint32_t posted_ = 0;
  std::uint32_t direct_receives_left_;
  std::uint64_t last_tag_ = 0;
};

}  // namespace sharp
