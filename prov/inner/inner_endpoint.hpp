#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "prov/abi.hpp"
#include "prov/endpoint/point_to_point.hpp"
#include "prov/endpoint/tracked_contexts.hpp"
#include "prov/inner/inner.hpp"
#include "prov/ownership.hpp"

namespace sharp::prov {

// The inner provider's endpoint, which the application's transfers and the peer's share. All their
// completions arrive in one CQ of its own, from which it sorts them.
class InnerEndpoint : NonMovable {
 public:
  // Where completions go.
  struct CompletionSinks {
    PointToPoint* application = nullptr;
    fid_ep* peer = nullptr;
    fi_ops_transfer_peer* peer_ops = nullptr;
  };

  InnerEndpoint(Domain& domain, const fi_info* info, TrackedContexts& contexts);

  // For RMA and atomics.
  void bind(fid_cntr& counter, std::uint64_t flags);
  // The sides say which completions the application wants.
  void enable(fid_av& av, const Side& transmit, const Side& receive, bool will_be_slept_on);
  // Drops all transfers. The peer's later ones are refused.
  void close() noexcept;

  fid_ep* get() const { return endpoint_.get(); }
  const InnerProvider& provider() const { return provider_; }
  // The inner provider's entry.
  fi_info& info() const { return *info_; }
  // Negative unless it will be slept on, and the inner provider has one.
  int wait_fd() const { return wait_fd_; }
  // Whether all that has happened has been read, and the descriptor will show what happens next.
  bool try_wait();
  std::uint64_t peer_tag_bit() const { return peer_tag_bit_; }

  // A tagged transfer flagged FI_PEER_TRANSFER.
  ssize_t post_for_peer(const fi_msg_tagged& message, Direction direction, std::uint64_t flags);
  ssize_t cancel(void* context);
  int get_name(void* name, std::size_t* size) { return fi_getname(&endpoint_->fid, name, size); }
  int get_option(int level, int name, void* value, std::size_t* size);
  int set_option(int level, int name, const void* value, std::size_t size);

  // Returns whether there were any completions.
  bool poll(const CompletionSinks& sinks);

 private:
  void open_cq(bool will_be_slept_on);
  void forward_error(const CompletionSinks& sinks);

  Domain* domain_;
  InnerProvider provider_;
  InfoPtr info_;
  int wait_fd_ = -1;
  bool can_be_slept_on_ = true;  // The descriptor of 1.17's net stays readable for ever.
  bool has_av_ = false;
  // Before 2.0, shm crashes if this option is set or read before it is enabled.
  bool defers_options_ = false;
  std::optional<std::size_t> least_multi_receive_;
  std::uint64_t peer_tag_bit_ = 0;
  bool has_sources_ = false;
  TrackedContexts* contexts_;
  Owned<fid_cq> cq_;
  Owned<fid_ep> endpoint_;  // Last, so that it closes first.
};

}  // namespace sharp::prov
