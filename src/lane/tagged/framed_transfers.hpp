#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/copy.hpp"
#include "lane/lane.hpp"

namespace sharp {

// Both ends of the long transfers that travel as eager pieces. They cost two more copies, but hold
// no receive of the transport's, and can be canceled at any moment.
class FramedTransfers {
 public:
  FramedTransfers() {
    incoming_.reserve(kUsual);
    outgoing_.reserve(kUsual);
  }

  // The sender cuts it into pieces of `piece_size`, of which there may be 128 at most.
  void expect(const Link& from, std::uint64_t id, MutableBytes buffer, std::size_t piece_size,
              Completion& completion) {
    incoming_.push_back({&from, id, buffer, piece_size, buffer.size(), {}, &completion});
    ++completion.pending;
  }

  // An empty piece declines the transfer.
  void take_piece(const Link& from, std::uint64_t id, std::size_t offset, Bytes piece) {
    const auto transfer = std::ranges::find(incoming_, id, &Incoming::id);
    if (transfer == incoming_.end() || transfer->from != &from) return;
    const std::size_t size = transfer->buffer.size();
    const bool fits = offset < size && offset % transfer->piece_size == 0 &&
                      piece.size() == std::min(transfer->piece_size, size - offset);
    if (fits) {
      auto has_landed = transfer->landed[offset / transfer->piece_size];
      if (has_landed) return;
      has_landed = true;
      copy_payload(&transfer->buffer[offset], piece);
      transfer->missing -= piece.size();
      if (transfer->missing > 0) return;
    }
    transfer->completion->finish(fits ? Status::ok : Status::canceled);
    *transfer = incoming_.back();
    incoming_.pop_back();
  }

  void queue(Link& to, std::uint64_t id, Bytes data, Completion& completion) {
    outgoing_.push_back({&to, id, data, 0, &completion});
    ++completion.pending;
  }

  bool has_pieces_to_send() const { return !outgoing_.empty(); }

  // Calls `send(link, id, offset, piece, completion)` until each link pushes back.
  template <class Send>
  void send_pieces(std::size_t piece_size, Send send) {
    for (std::size_t i = 0; i < outgoing_.size();) {
      Outgoing& transfer = outgoing_[i];
      Status status = Status::ok;
      while (status == Status::ok && transfer.sent < transfer.data.size()) {
        const Bytes piece = transfer.data.subspan(
            transfer.sent, std::min(piece_size, transfer.data.size() - transfer.sent));
        status = send(*transfer.to, transfer.id, transfer.sent, piece, *transfer.completion);
        if (status == Status::ok) transfer.sent += piece.size();
      }
      if (status == Status::again) {
        ++i;
        continue;
      }
      transfer.completion->finish(status, transfer.to);
      outgoing_.erase(outgoing_.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }

  void find_recipients(const Completion& completion, std::vector<const Link*>& links) const {
    for (const Outgoing& transfer : outgoing_) {
      if (transfer.completion == &completion) links.push_back(transfer.to);
    }
  }

  void cancel(Completion& completion) {
    const auto counts_in_it = [&](const auto& transfer) {
      return transfer.completion == &completion;
    };
    std::size_t count =
        std::erase_if(incoming_, counts_in_it) + std::erase_if(outgoing_, counts_in_it);
    for (; count > 0; --count) completion.finish(Status::canceled);
  }

 private:
  static constexpr std::size_t kUsual = 64;

  struct Incoming {
    const Link* from;
    std::uint64_t id;
    MutableBytes buffer;
    std::size_t piece_size;
    std::size_t missing;
    std::bitset<128> landed;
    Completion* completion;
  };

  struct Outgoing {
    Link* to;
    std::uint64_t id;
    Bytes data;
    std::size_t sent;
    Completion* completion;
  };

  std::vector<Incoming> incoming_;
  std::vector<Outgoing> outgoing_;
};

}  // namespace sharp
