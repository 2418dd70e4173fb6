#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>

#include <cstdint>
#include <optional>
#include <string>

#include "lane/tagged/tagged_lane.hpp"

namespace sharp {

// Tagged messages through the owner's endpoint, flagged FI_PEER_TRANSFER as fi_peer(3) describes.
// It reaches whatever the owner reaches, and so carries all set-up as well.
//
// The owner must have stopped, and dropped all transfers, before this is destroyed.
class PeerLane final : public TaggedLane {
 public:
  // What an owner can do beyond fi_peer(3). One that has this also honours FI_DELIVERY_COMPLETE.
  class Helper : sharp::NonMovable {
   public:
    virtual ~Helper() = default;
    virtual std::optional<fi_addr_t> find_address(std::uint64_t name) = 0;
    virtual void disconnect(fi_addr_t address, Loss loss) = 0;
    // " (at 10.0.0.4, seen from 10.0.0.1 on eth0)".
    virtual std::string describe_route(fi_addr_t /*address*/) { return {}; }
  };

  // What the owner's endpoint runs on. All endpoints that can talk to each other share the first
  // two.
  struct Network {
    std::uint32_t protocol;  // Its FI_PROTO_ value.
    bool is_rdma = false;
    LinkSpeed speed{};
  };

  // `name` is the digest by which others know the owner's endpoint.
  PeerLane(fid_ep& owner, std::uint64_t name, const Network& network, Helper* helper = nullptr);

  Link& link(const Contact& peer) override { return link_to(peer.name, peer.fabric_address); }

 private:
  Status start_send(std::uint64_t to, std::uint64_t tag, Bytes data, void* context) override;
  Status start_receive(std::uint64_t tag, MutableBytes buffer, void* context) override;
  void cancel_receive(void* context) override { fi_cancel(&owner_->fid, context); }
  bool needs_handshake() const override { return needs_handshake_; }
  Status start_handshake(std::uint64_t to, std::uint64_t tag, Bytes data, void* context) override;
  void abort(std::uint64_t address, Loss loss) override {
    if (helper_ != nullptr) helper_->disconnect(address, loss);
  }
  std::optional<std::uint64_t> find_address(std::uint64_t name) override {
    return helper_ != nullptr ? helper_->find_address(name) : std::nullopt;
  }

  fid_ep* owner_;
  Helper* helper_;
  bool needs_handshake_;
};

}  // namespace sharp
