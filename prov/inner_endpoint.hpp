#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "prov/abi.hpp"
#include "prov/cq.hpp"
#include "prov/inner.hpp"
#include "prov/ownership.hpp"

namespace sharp::prov {

// The inner provider's endpoint, which the application's transfers and the peer's share. All their
// completions arrive in one CQ of its own, from which it sorts them.
class InnerEndpoint : Pinned {
 public:
  // Where completions go.
  struct Outlets {
    CompletionQueue* transmit = nullptr;
    CompletionQueue* receive = nullptr;
    fid_ep* peer = nullptr;
    fi_ops_transfer_peer* peer_ops = nullptr;
  };

  InnerEndpoint(Domain& domain, const fi_info* info);

  // The flags are FI_SELECTIVE_COMPLETION or 0.
  void enable(fid_av& av, std::uint64_t transmit_flags, std::uint64_t receive_flags);
  // Drops all transfers. The peer's later ones are refused.
  void close() { endpoint_.reset(); }

  fid_ep* get() const { return endpoint_.get(); }
  std::uint64_t peer_tag_bit() const { return peer_tag_bit_; }

  // A tagged transfer flagged FI_PEER_TRANSFER. `direction` is FI_SEND or FI_RECV.
  ssize_t post_for_peer(const fi_msg_tagged& message, std::uint64_t direction);
  ssize_t cancel(void* context);

  // Returns whether there were any completions.
  bool poll(const Outlets& outlets);

 private:
  // The context of a peer's transfer. The application's contexts go through as they are, and need
  // not be pointers, so these are told from them by their address alone.
  struct PeerContext {
    fi_context2 scratch;  // The inner provider's, under FI_CONTEXT2.
    void* original;       // Null while unused.
    PeerContext* next_free;
  };
  static constexpr std::size_t kMaxPeerTransfers = 16384;

  PeerContext* as_peer_context(void* context);
  void* retire(PeerContext& context);
  void forward_error(const Outlets& outlets);

  InnerProvider provider_;
  std::uint64_t peer_tag_bit_ = 0;
  bool has_sources_ = false;
  std::vector<PeerContext> peer_contexts_;  // Never reallocated.
  PeerContext* first_free_ = nullptr;
  Owned<fid_cq> cq_;
  Owned<fid_ep> endpoint_;  // Last, so that it closes first.
};

}  // namespace sharp::prov
