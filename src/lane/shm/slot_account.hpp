#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "lane/shm/layout.hpp"
#include "lane/shm/slot_pool.hpp"

namespace sharp::shm {

// Which slots the two ends of one link hold of each other's.
class SlotAccount {
 public:
  explicit SlotAccount(SlotPool& pool) : pool_(&pool) {}

  // Records that the peer is about to be sent this slot.
  void note_sent(SlotReference reference) {
    peer_holds_[reference.slot / 64] |= bit_of(reference.slot);
    if (reference.terms == SlotReference::Terms::must_return) ++owed_;
  }

  // A slot of the peer's that this end has kept, for a payload of that size.
  std::optional<SlotReference> take_kept(std::size_t size) {
    Kept& kept = kept_[SlotPool::class_of(size)];
    if (kept.count == 0) return std::nullopt;
    return kept.slots[--kept.count];
  }

  // This end has read a payload of that size, which a cell of the inbox has named.
  void finish_with(SlotReference reference, std::size_t size, const Outbox& inbox) noexcept;

  // Gives the pool the slots that the peer has finished with.
  void collect(const Outbox& outbox);
  // Gives the pool all the slots that the peer holds, once it has gone.
  void reclaim();
  // Whether the peer holds any, other than those that it may keep.
  bool peer_owes_slots() const { return owed_ > 0; }

 private:
  // The peer's slots of one class, the latest last.
  struct Kept {
    std::array<SlotReference, SlotPool::kMostKeepable> slots;
    std::size_t count;
  };

  static constexpr std::uint64_t bit_of(std::uint32_t slot) {
    return std::uint64_t{1} << slot % 64;
  }

  void hand_back(std::uint32_t word, std::uint64_t slots);

  SlotPool* pool_;
  std::array<Kept, SlotPool::kClasses> kept_{};
  std::uint32_t owed_ = 0;
  // A bit for each slot. `peer_holds_` marks those that the peer has; `flips_` is the outbox's
  // `slots_returned` as far as that has been accounted for.
  std::array<std::uint64_t, kSlotWords> peer_holds_{};
  std::array<std::uint64_t, kSlotWords> flips_{};
  // The inbox's `slots_returned`, which is slow to read once the peer has.
  std::array<std::uint64_t, kSlotWords> returns_{};
};

}  // namespace sharp::shm
