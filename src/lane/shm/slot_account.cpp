#include "lane/shm/slot_account.hpp"

#include <bit>

namespace sharp::shm {

[[gnu::noinline]] void SlotAccount::finish_with(SlotReference reference, std::size_t size,
                                                const Outbox& inbox) noexcept {
  const std::uint32_t word = reference.slot % kMaxSlots / 64;
  const std::uint64_t bit = bit_of(reference.slot);
  Kept& kept = kept_[SlotPool::class_of(size)];
  if (reference.terms == SlotReference::Terms::returned) {
    hand_back(word, peer_holds_[word] & bit);
  } else if (reference.terms == SlotReference::Terms::keepable && kept.count < kept.slots.size()) {
    kept.slots[kept.count++] = reference;
  } else {
    inbox.slots_returned[word].store(returns_[word] ^= bit, std::memory_order_release);
  }
}

void SlotAccount::collect(const Outbox& outbox) {
  for (std::uint32_t word = 0; std::size_t{word} * 64 < pool_->count(); ++word) {
    if (peer_holds_[word] == 0) continue;
    const std::uint64_t flips = outbox.slots_returned[word].load(std::memory_order_acquire);
    const std::uint64_t returned = (flips ^ flips_[word]) & peer_holds_[word];
    flips_[word] ^= returned;
    hand_back(word, returned);
  }
}

void SlotAccount::reclaim() {
  for (std::uint32_t word = 0; word < kSlotWords; ++word) hand_back(word, peer_holds_[word]);
}

void SlotAccount::hand_back(std::uint32_t word, std::uint64_t slots) {
  peer_holds_[word] ^= slots;
  for (; slots != 0; slots &= slots - 1) {
    const std::uint32_t slot = word * 64 + static_cast<std::uint32_t>(std::countr_zero(slots));
    if (!pool_->is_keepable(slot)) --owed_;
    pool_->drop_reader(slot);
  }
}

}  // namespace sharp::shm
