#include "lane/shm/shm_link.hpp"

#include <bit>
#include <utility>

#include "lane/shm/shm_lane.hpp"

namespace sharp::shm {
namespace {

constexpr std::uint64_t bit_of(std::uint32_t slot) {
  return std::uint64_t{1} << slot % 64;
}

}  // namespace

void ShmLink::set_inbox(Mapping segment, std::size_t outbox_offset) {
  if (!segment.contains(outbox_offset, sizeof(Outbox)) || outbox_offset % alignof(Outbox) != 0) {
    throw Error(Status::invalid, "a peer has offered malformed shared memory");
  }
  peer_segment_ = std::move(segment);
  in_ = reinterpret_cast<const Outbox*>(peer_segment_.data() + outbox_offset);
}

Status ShmLink::send(const Header& header, Bytes payload, Payload novelty,
                     Completion& /*completion*/) {
  if (cells_written_ == cells_allowed_) [[unlikely]] {
    cells_allowed_ = in_->cells_read.load(std::memory_order_acquire) + std::uint32_t{kCells};
    if (cells_written_ == cells_allowed_) return Status::again;
  }

  Cell& cell = out_->cells[cells_written_ % kCells];
  if (payload.size() <= kShortLimit) {
    copy_bytes(cell.payload.data(), payload);
  } else {
    if (payload.size() > SlotPool::kLargest) return Status::exceeds_limit;
    SlotReference reference{};
    if (!lane_->publish(*this, payload, novelty, reference)) return Status::again;
    lent_[reference.slot / 64] |= bit_of(reference.slot);
    ++slots_out_;
    copy_bytes(cell.payload.data(), bytes_of(reference));
  }
  cell.size = static_cast<std::uint32_t>(payload.size());
  cell.header = header;
  cell.stamp.store(++cells_written_, std::memory_order_release);
  return Status::ok;
}

bool ShmLink::receive(Message& message) {
  const Cell& cell = in_->cells[cells_read_ % kCells];
  if (cell.stamp.load(std::memory_order_acquire) != cells_read_ + 1) return false;

  message.header = cell.header;
  message.short_payload = cell.payload;
  message.size = cell.size;
  message.from = this;
  message.lender = nullptr;
  out_->cells_read.store(++cells_read_, std::memory_order_release);

  if (message.size > kShortLimit) {
    const auto reference = load<SlotReference>(message.short_payload.data());
    if (reference.slot >= kMaxSlots || message.size > SlotPool::kLargest ||
        !peer_segment_.contains(reference.offset, message.size)) [[unlikely]] {
      message.size = 0;
      return false;
    }
    message.lender = this;
    message.loan = peer_segment_.data() + reference.offset;
    message.slot = reference.slot;
  }
  return true;
}

void ShmLink::take_back(const Message& message) noexcept {
  std::atomic<std::uint64_t>& word = out_->slots_returned[message.slot / 64];
  word.store(word.load(std::memory_order_relaxed) ^ bit_of(message.slot),
             std::memory_order_release);
}

void ShmLink::collect_slots(SlotPool& pool) {
  for (std::uint32_t word = 0; slots_out_ > 0 && std::size_t{word} * 64 < pool.count(); ++word) {
    if (lent_[word] == 0) continue;
    const std::uint64_t flips = in_->slots_returned[word].load(std::memory_order_acquire);
    const std::uint64_t returned = (flips ^ flips_[word]) & lent_[word];
    flips_[word] ^= returned;
    hand_back(pool, word, returned);
  }
}

void ShmLink::reclaim_slots(SlotPool& pool) {
  for (std::uint32_t word = 0; word < kSlotWords; ++word) hand_back(pool, word, lent_[word]);
}

void ShmLink::hand_back(SlotPool& pool, std::uint32_t word, std::uint64_t slots) {
  lent_[word] ^= slots;
  for (; slots != 0; slots &= slots - 1) {
    pool.drop_reader(word * 64 + static_cast<std::uint32_t>(std::countr_zero(slots)));
    --slots_out_;
  }
}

bool ShmLink::peer_is_starved() const {
  const auto* header = reinterpret_cast<const SegmentHeader*>(peer_segment_.data());
  return header->starved.load(std::memory_order_relaxed) != 0;
}

}  // namespace sharp::shm
