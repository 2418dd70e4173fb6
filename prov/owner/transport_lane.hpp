#pragma once

#include <sharp/owner.h>

#include <cstdint>

#include "lane/tagged/tagged_lane.hpp"

namespace sharp::prov {

// The peer lane, on the calls of a sharp_owner.
class TransportLane final : public TaggedLane {
 public:
  TransportLane(const sharp_owner& owner, std::uint64_t name, const LinkSpeed& speed);

  Link& link(const Contact& peer) override { return link_to(peer.name, peer.fabric_address); }

  // Returns whether any transfer has ended.
  bool poll_owner(std::uint64_t flags);
  // Whether the holder of the endpoint's lock is in a call to the owner, which may run hooks.
  bool is_in_owner() const { return is_in_owner_; }

 private:
  Status start_send(std::uint64_t to, std::uint64_t tag, Bytes data, void* context) override;
  Status start_receive(std::uint64_t tag, MutableBytes buffer, void* context) override {
    return start_receive_from(FI_ADDR_UNSPEC, tag, buffer, context);
  }
  Status start_receive_from(std::uint64_t from, std::uint64_t tag, MutableBytes buffer,
                            void* context) override;
  bool directs_frames() const override { return true; }
  void cancel_receive(void* context) override;
  void abort(std::uint64_t address, Loss loss) override;

  const sharp_owner* owner_;
  bool is_in_owner_ = false;
};

}  // namespace sharp::prov
