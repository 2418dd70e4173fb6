#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <cstdint>
#include <optional>

#include "client/completion.hpp"
#include "nccl/note.hpp"

namespace sharp::nccl {

// Takes the place of a receiver that has closed, and throws away what its sender had sent beyond
// that. An inner provider may stop reading a socket at messages that nobody wants, and the next
// connection between the same two endpoints would be stuck behind them.
class Drain final : public Party {
 public:
  Drain(std::uint32_t receiver, std::uint32_t received, std::optional<std::uint32_t> sent)
      : receiver_(receiver), received_(received), sent_(sent) {}

  std::uint32_t receiver() const { return receiver_; }

  void on_note(const Note& note) override {
    if (note.kind == Note::Kind::goodbye) sent_ = note.limit;
  }

  // Whether it has finished.
  bool advance(fid_ep* ep) {
    if (is_posted_ && arrival_.is_done()) {
      is_posted_ = false;
      if (arrival_.error() != FI_ECANCELED) ++received_;
    }
    if (received_ == sent_) {
      if (is_posted_) fi_cancel(&ep->fid, arrival_.context());
      return !is_posted_;
    }
    if (!is_posted_) {
      arrival_.reset();
      is_posted_ = fi_trecv(ep, &byte_, sizeof byte_, nullptr, FI_ADDR_UNSPEC, tag_of(receiver_, 0),
                            kMessageNumbers - 1, arrival_.context()) == 0;
    }
    return false;
  }

 private:
  std::uint32_t receiver_;
  std::uint32_t received_;
  std::optional<std::uint32_t> sent_;
  client::Completion arrival_;
  bool is_posted_ = false;
  std::byte byte_{};  // The rest is truncated.
};

}  // namespace sharp::nccl
