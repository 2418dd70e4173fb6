#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <cstdint>
#include <optional>

#include "client/completion.hpp"
#include "nccl/control.hpp"

namespace sharp::nccl {

// Replaces a receiver that has closed, and discards the messages that it did not receive. An inner
// provider may stop reading a socket at an unexpected message, and the next connection between the
// same two endpoints would then be stuck behind it.
class Drain final : public ControlHandler {
 public:
  Drain(std::uint32_t receiver, std::uint32_t received, std::optional<std::uint32_t> sent)
      : receiver_(receiver), received_(received), sent_(sent) {}

  std::uint32_t receiver() const { return receiver_; }

  void on_control(const ControlMessage& control) override {
    if (control.kind == ControlMessage::Kind::disconnect) sent_ = control.limit;
  }

  // Returns true once everything has been discarded.
  bool advance(fid_ep* ep) {
    if (is_posted_ && completion_.is_done()) {
      is_posted_ = false;
      if (completion_.error() != FI_ECANCELED) ++received_;
    }
    if (received_ == sent_) {
      if (is_posted_) fi_cancel(&ep->fid, completion_.context());
      return !is_posted_;
    }
    if (!is_posted_) {
      completion_.reset();
      is_posted_ = fi_trecv(ep, &byte_, sizeof byte_, nullptr, FI_ADDR_UNSPEC, tag_of(receiver_, 0),
                            kMessageNumbers - 1, completion_.context()) == 0;
    }
    return false;
  }

 private:
  std::uint32_t receiver_;
  std::uint32_t received_;
  std::optional<std::uint32_t> sent_;
  client::Completion completion_;
  bool is_posted_ = false;
  std::byte byte_{};  // The rest is truncated.
};

}  // namespace sharp::nccl
