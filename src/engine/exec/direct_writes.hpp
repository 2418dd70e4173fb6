#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "engine/proto/channel.hpp"

namespace sharp {

// The loans that one chunk has read, and keeps because they invite a reply: see DirectWriteTarget.
// Each is good for the chunk's next message to its lender, and is released then.
class Invitations {
 public:
  bool empty() const { return kept_.empty(); }

  // Takes over the duty to release it.
  [[gnu::noinline]] void keep(Rank from, Message& loan) {
    kept_.push_back({from, loan});
    loan.owner = nullptr;
  }

  // Has `write(place)` make the payload of the next message to the lender, ahead of keep() and
  // answer(). Returns false, without calling it, if there is no such place.
  template <class Write>
  bool write_early(const Channel& channel, Rank to, FlowIndex stream, const Message& loan,
                   Write write) {
    if (!write_into(loan, channel.next_number(to, stream), loan.size, write)) return false;
    written_for_ = to;
    return true;
  }

  // Sends the message as a reply, if it can.
  bool answer(Channel& channel, Rank to, FlowIndex stream, Bytes payload, Sends& sends) {
    const auto kept = std::ranges::find(kept_, to, &Kept::from);
    if (kept == kept_.end()) return false;
    const bool is_written = written_for_ == to ||
                            write_into(kept->loan, channel.next_number(to, stream), payload.size(),
                                       [&](std::byte* place) { copy_bytes(place, payload); });
    if (written_for_ == to) written_for_.reset();
    const bool is_sent = is_written && channel.reply(to, stream, kept->loan, sends);
    kept->loan.release();
    kept_.erase(kept);
    return is_sent;
  }

  [[gnu::noinline]] void drop_all() {
    for (Kept& kept : kept_) kept.loan.release();
    kept_.clear();
    written_for_.reset();
  }

 private:
  struct Kept {
    Rank from;
    Message loan;
  };

  template <class Write>
  static bool write_into(const Message& loan, std::uint16_t number, std::size_t size, Write write) {
    std::byte* place = loan.from->begin_direct_write(loan, number, size);
    if (place == nullptr) return false;
    write(place);
    loan.from->end_direct_write();
    return true;
  }

  std::vector<Kept> kept_;
  std::optional<Rank> written_for_;
};

}  // namespace sharp
