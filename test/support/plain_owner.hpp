#pragma once

#include <rdma/fi_tagged.h>

#include <memory>

#include "client/client.hpp"
#include "lane/peer/peer_lane.hpp"
#include "support/providers.hpp"

namespace sharp::test {

// The least that an owner does for the peer lane, over a real TCP endpoint.
class PlainOwner : public fid_ep {
 public:
  PlainOwner(std::uint64_t name, bool on_rxm)
      : fid_ep{},
        client_({.provider = on_rxm ? "tcp;ofi_rxm" : plain_tcp(),
                 .node = "127.0.0.1",
                 .caps = FI_TAGGED,
                 .cq_format = FI_CQ_FORMAT_TAGGED,
                 .bind_eq = false}) {
    tagged_.sendmsg = [](fid_ep* self, const fi_msg_tagged* message, std::uint64_t flags) {
      return flags == FI_PEER_TRANSFER ? fi_tsendmsg(inner(self), message, FI_COMPLETION)
                                       : -FI_EBADFLAGS;
    };
    tagged_.recvmsg = [](fid_ep* self, const fi_msg_tagged* message, std::uint64_t flags) {
      return flags == FI_PEER_TRANSFER ? fi_trecvmsg(inner(self), message, FI_COMPLETION)
                                       : -FI_EBADFLAGS;
    };
    general_.cancel = [](::fid* self, void* context) {
      return fi_cancel(&inner(reinterpret_cast<fid_ep*>(self))->fid, context);
    };
    tagged = &tagged_;
    ops = &general_;
    lane_ =
        std::make_unique<PeerLane>(*this, name, PeerLane::Network{client_.info->ep_attr->protocol});
  }

  const client::Client& client() const { return client_; }
  Lane& lane() const { return *lane_; }

  void progress() const {
    fi_cq_tagged_entry entry{};
    const ssize_t result = fi_cq_read(client_.cq.get(), &entry, 1);
    if (result == 1) lane_->complete(entry.op_context, entry.len, Status::ok);
    if (fi_cq_err_entry error{};
        result == -FI_EAVAIL && fi_cq_readerr(client_.cq.get(), &error, 0) == 1) {
      lane_->complete(error.op_context, 0,
                      error.err == FI_ECANCELED ? Status::canceled : Status::io_error);
    }
  }

 private:
  static fid_ep* inner(fid_ep* self) { return static_cast<PlainOwner*>(self)->client_.ep.get(); }

  fi_ops_tagged tagged_{};
  fi_ops_ep general_{};
  std::unique_ptr<PeerLane> lane_;  // Outlives the endpoint, which uses its buffers.
  client::Client client_;
};

}  // namespace sharp::test
