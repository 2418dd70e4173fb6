#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/mapping.hpp"
#include "lane/costs.hpp"
#include "lane/message.hpp"
#include "lane/verbs/verbs.hpp"

namespace sharp::verbs {

class Rail;

inline constexpr std::size_t kEagerLimit = kVerbsCosts.eager_limit;
inline constexpr std::size_t kSlotSize = sizeof(Header) + kEagerLimit;

// The shared receive queue of one rail, and its buffers. A sender that finds it empty is held back
// by the device, which costs time but loses nothing. To make that rare it grows with the number of
// connections, so that every peer can send at once.
class ReceiveQueue : NonMovable {
 public:
  static constexpr std::uint32_t kSlotsPerBlock = 64;
  static constexpr std::uint32_t kMaxSlots = 512;
  // A receive's wr_id is its slot's number, with this bit.
  static constexpr std::uint64_t kReceiveBit = std::uint64_t{1} << 63;

  // Throws Error.
  explicit ReceiveQueue(const Rail& rail);

  ibv_srq* srq() const { return srq_.get(); }
  // Where memory cannot be pinned, it stays as it is.
  void grow_for(std::size_t connections);

  // Gives the buffer of a receive that has completed, which is valid until the next replenish().
  const std::byte* consume(std::uint64_t wr_id) {
    const auto number = static_cast<std::uint32_t>(wr_id);
    Slot& slot = blocks_[number / kSlotsPerBlock]->slots[number % kSlotsPerBlock];
    add_unposted(slot);
    return slot.buffer;
  }
  // Posts the consumed slots again, once they make a batch. What the device refuses is left for
  // later.
  void replenish() {
    if (unposted_count_ >= kBatch) post_unposted();
  }

 private:
  static constexpr std::uint32_t kBatch = 16;

  struct Slot {
    ibv_recv_wr request;
    ibv_sge memory;
    const std::byte* buffer;
  };
  struct Block {
    Mapping pages;
    Owned<ibv_mr> mr;
    std::array<Slot, kSlotsPerBlock> slots;
  };

  void add_unposted(Slot& slot) {
    slot.request.next = unposted_;
    unposted_ = &slot.request;
    ++unposted_count_;
  }
  void add_block();
  void post_unposted();

  const Rail* rail_;
  std::size_t max_blocks_;
  std::vector<std::unique_ptr<Block>> blocks_;
  Owned<ibv_srq> srq_;               // Destroyed before the buffers.
  ibv_recv_wr* unposted_ = nullptr;  // A chain.
  std::uint32_t unposted_count_ = 0;
};

}  // namespace sharp::verbs
