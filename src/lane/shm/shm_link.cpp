#include "lane/shm/shm_link.hpp"

#include <sys/resource.h>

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

// It takes much address space, which a process that has a limit needs for itself.
void ShmLink::map_heap(const Descriptor& heap) {
  rlimit limit{};
  if (!heap || ::getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return;
  try {
    peer_heap_ = Mapping(heap);
  } catch (const Error&) {
    peer_heap_ = {};
  }
}

void ShmLink::start() {
  loans_.set_outbox(*out_);
  loans_.set_inbox(*in_);
  out_->maps_heap.store(peer_heap_.data() != nullptr ? 1 : 0, std::memory_order_relaxed);
}

[[gnu::noinline]] Status ShmLink::fill_slot(Cell& cell, Bytes payload, Payload novelty) {
  if (payload.size() > SlotPool::kLargest) return Status::exceeds_limit;
  SlotReference reference{};
  if (novelty != Payload::sole || !fill_kept_slot(payload, reference)) {
    if (!lane_->publish(*this, payload, novelty, reference)) return Status::again;
    lent_[reference.slot / 64] |= bit_of(reference.slot);
    if (reference.terms == SlotReference::Terms::lent) ++slots_owed_;
  }
  copy_bytes(cell.payload.data(), bytes_of(reference));
  return Status::ok;
}

bool ShmLink::fill_kept_slot(Bytes payload, SlotReference& reference) {
  Kept& kept = kept_[SlotPool::class_of(payload.size())];
  if (kept.count == 0) return false;
  reference = kept.slots[--kept.count];
  if (!peer_segment_.contains(reference.offset, payload.size())) return false;
  reference.terms = SlotReference::Terms::returned;
  copy_bytes(peer_segment_.data() + reference.offset, payload);
  return true;
}

[[gnu::noinline]] bool ShmLink::lend(const Header& header, Bytes payload,
                                     const Invitation& invitation, Completion& completion) {
  const std::optional<std::uint64_t> offset = lane_->heap().find(payload);
  if (!offset || payload.size() <= kShortLimit || payload.size() > SlotPool::kLargest ||
      in_->maps_heap.load(std::memory_order_relaxed) == 0 || !has_room()) {
    return false;
  }
  const std::optional<std::uint32_t> loan = loans_.grant(completion);
  if (!loan) return false;
  LoanReference reference{.loan = *loan, .offset = *offset};
  if (invitation.place != nullptr) {
    if (const auto place = lane_->heap().find({invitation.place, payload.size()})) {
      reference.reply_address = reinterpret_cast<std::uintptr_t>(invitation.place);
      reference.reply_offset = *place;
      reference.reply_number = invitation.number;
    }
  }
  Cell& cell = out_->cells[cells_written_ % kCells];
  copy_bytes(cell.payload.data(), bytes_of(reference));
  publish(cell, header, payload.size());
  return true;
}

std::byte* ShmLink::start_writing(const Message& loan, std::uint32_t number, std::size_t size) {
  const auto terms = load<LoanReference>(loan.short_payload.data());
  const bool is_invited = loan.lender == &loans_ && terms.reply_address != 0 &&
                          terms.reply_number == number && loan.size == size &&
                          peer_heap_.contains(terms.reply_offset, size);
  return is_invited && loans_.start_reply(loan.slot) ? peer_heap_.data() + terms.reply_offset
                                                     : nullptr;
}

bool ShmLink::reply(const Message& loan, const Header& header) {
  if (!has_room()) return false;
  const ReplyReference reference{.address =
                                     load<LoanReference>(loan.short_payload.data()).reply_address};
  Cell& cell = out_->cells[cells_written_ % kCells];
  copy_bytes(cell.payload.data(), bytes_of(reference));
  publish(cell, header, loan.size);
  return true;
}

bool ShmLink::receive(Message& message) {
  const Cell* cell = peek(0);
  if (cell == nullptr) return false;

  message.header = cell->header;
  message.short_payload = cell->payload;
  message.size = cell->size;
  message.from = this;
  message.lender = nullptr;
  out_->cells_read.store(++cells_read_, std::memory_order_release);
  if (message.size <= kShortLimit) return true;

  const std::size_t size = std::exchange(message.size, 0);
  if (size > SlotPool::kLargest) return false;
  if (const std::byte* payload = find(load<SlotReference>(message.short_payload.data()), size)) {
    message.lender = this;
    message.loan = payload;
  } else if (!find_in_heaps(message, size)) {
    return false;
  }
  message.size = static_cast<std::uint32_t>(size);
  return true;
}

[[gnu::noinline]] bool ShmLink::find_in_heaps(Message& message, std::size_t size) {
  const auto loan = load<LoanReference>(message.short_payload.data());
  if (loan.mark == LoanReference::kMark && loan.loan < kMaxLoans &&
      peer_heap_.contains(loan.offset, size)) {
    message.lender = &loans_;
    message.loan = peer_heap_.data() + loan.offset;
    message.slot = loan.loan;
    return true;
  }
  const auto reply = load<ReplyReference>(message.short_payload.data());
  message.loan = reinterpret_cast<const std::byte*>(reply.address);
  if (reply.mark != ReplyReference::kMark || !lane_->heap().find({message.loan, size})) {
    return false;
  }
  message.lender = &replies_;
  return true;
}

[[gnu::noinline]] void ShmLink::finish_with(SlotReference reference, std::size_t size) noexcept {
  const std::uint32_t word = reference.slot % kMaxSlots / 64;
  const std::uint64_t bit = bit_of(reference.slot);
  Kept& kept = kept_[SlotPool::class_of(size)];
  if (reference.terms == SlotReference::Terms::returned) {
    hand_back(word, lent_[word] & bit);
  } else if (reference.terms == SlotReference::Terms::keepable && kept.count < kept.slots.size()) {
    kept.slots[kept.count++] = reference;
  } else {
    out_->slots_returned[word].store(returns_[word] ^= bit, std::memory_order_release);
  }
}

void ShmLink::collect_slots() {
  for (std::uint32_t word = 0; std::size_t{word} * 64 < pool_->count(); ++word) {
    if (lent_[word] == 0) continue;
    const std::uint64_t flips = in_->slots_returned[word].load(std::memory_order_acquire);
    const std::uint64_t returned = (flips ^ flips_[word]) & lent_[word];
    flips_[word] ^= returned;
    hand_back(word, returned);
  }
}

void ShmLink::reclaim_slots() {
  for (std::uint32_t word = 0; word < kSlotWords; ++word) hand_back(word, lent_[word]);
}

void ShmLink::hand_back(std::uint32_t word, std::uint64_t slots) {
  lent_[word] ^= slots;
  for (; slots != 0; slots &= slots - 1) {
    const std::uint32_t slot = word * 64 + static_cast<std::uint32_t>(std::countr_zero(slots));
    if (!pool_->is_keepable(slot)) --slots_owed_;
    pool_->drop_reader(slot);
  }
}

bool ShmLink::peer_is_starved() const {
  const auto* header = reinterpret_cast<const SegmentHeader*>(peer_segment_.data());
  return header->starved.load(std::memory_order_relaxed) != 0;
}

}  // namespace sharp::shm
