#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/prefetch.hpp"
#include "lane/lane.hpp"
#include "lane/shm/layout.hpp"
#include "lane/shm/loans.hpp"
#include "lane/shm/segment.hpp"
#include "lane/shm/slot_pool.hpp"

namespace sharp::shm {

class ShmLane;

// A ring of cells in each direction, and the account of slots lent each way.
class ShmLink final : public Link, public Lender {
 public:
  ShmLink(ShmLane& lane, const Mapping& segment, SlotPool& pool)
      : Link(LaneKind::shm), lane_(&lane), own_segment_(&segment), pool_(&pool) {}

  // The link works once it has both halves.
  void set_outbox(Outbox& outbox) { out_ = &outbox; }
  // Throws Error.
  void set_inbox(Mapping segment, std::size_t outbox_offset);
  bool has_inbox() const { return in_ != nullptr; }
  // Without it the link works too, and the peer lends nothing.
  void map_heap(const Descriptor& heap);
  // Once it has both.
  void start();

  Status send(const Header& header, Bytes payload, Payload novelty,
              Completion& /*completion*/) override {
    return send(header, payload, novelty);
  }
  bool lend(const Header& header, Bytes payload, const Invitation& invitation,
            Completion& completion) override;
  std::byte* start_writing(const Message& loan, std::uint32_t number, std::size_t size) override;
  void finish_writing() override { loans_.finish_reply(); }
  bool reply(const Message& loan, const Header& header) override;
  // A neighbour that is cut off from the network can still write to shared memory.
  void sever(Loss loss) override {
    if (loss == Loss::endpoint) loans_.forget_reader();
  }
  bool receive(Message& message) override;
  void take_back(const Message& message) noexcept override {
    finish_with(load<SlotReference>(message.short_payload.data()), message.size);
  }
  Loans& loans() { return loans_; }

  // The rest of this is the short path, for a caller that knows the lane.
  Status send(const Header& header, Bytes payload, Payload novelty) {
    if (!has_room()) return Status::again;
    Cell& cell = out_->cells[cells_written_ % kCells];
    if (payload.size() <= kShortLimit) {
      copy_short(cell.payload.data(), payload);
    } else if (const Status status = fill_slot(cell, payload, novelty); status != Status::ok) {
      return status;
    }
    publish(cell, header, payload.size());
    return Status::ok;
  }

  const Cell& next() const { return in_->cells[cells_read_ % kCells]; }

  // The next message, if it comes within so many further polls. It stays the next until pop().
  const Cell* peek(std::uint32_t polls) const {
    const Cell& cell = next();
    for (const std::uint32_t stamp = cells_read_ + 1;
         cell.stamp.load(std::memory_order_acquire) != stamp;) {
      if (polls-- == 0) return nullptr;
    }
    return &cell;
  }

  // Null unless it is in the cell, or in a slot that is there.
  const std::byte* payload_of(const Cell& cell, std::size_t size) const {
    if (size <= kShortLimit) return cell.payload.data();
    return find(load<SlotReference>(cell.payload.data()), size);
  }

  // For one that payload_of() has found.
  void pop(std::size_t size) {
    if (size > kShortLimit) finish_with(load<SlotReference>(next().payload.data()), size);
    out_->cells_read.store(++cells_read_, std::memory_order_release);
  }

  // In a run of messages one way, these fetch the lines of the next few while the caller is away.
  void prepare_to_send(std::size_t size) const {
    prefetch_for_writing(bytes_of(out_->cells[(cells_written_ + kCellsAhead) % kCells].header));
    const std::uint32_t slot = size > kShortLimit ? pool_->next_free(size) : SlotPool::kNone;
    if (slot == SlotPool::kNone) return;
    prefetch_for_writing(
        {own_segment_->data() + pool_->offset(slot), std::min(size, kMostPrefetched)});
  }

  void prepare_to_receive(std::size_t size) const {
    prefetch_for_reading(bytes_of(in_->cells[(cells_read_ + 1) % kCells].header));
    const Cell* cell = size > kShortLimit ? peek(0) : nullptr;
    if (const std::byte* payload = cell != nullptr ? payload_of(*cell, size) : nullptr) {
      prefetch_for_reading({payload, std::min(size, kMostPrefetched)});
    }
  }

  // Gives the pool the slots that the peer has finished with.
  void collect_slots();
  // And all of them, from a peer that is gone.
  void reclaim_slots();
  // Other than those that it may keep.
  bool owes_slots() const { return slots_owed_ > 0; }
  bool peer_is_starved() const;

 private:
  static constexpr std::uint32_t kCellsAhead = 3;  // Beyond those that the reader may be polling.
  static constexpr std::size_t kMostPrefetched = 512;

  // The peer's slots of one class, the latest last.
  struct Kept {
    std::array<SlotReference, SlotPool::kMostKeepable> slots;
    std::size_t count;
  };

  const std::byte* find(SlotReference reference, std::size_t size) const {
    const Mapping& segment =
        reference.terms == SlotReference::Terms::returned ? *own_segment_ : peer_segment_;
    const bool is_sound = reference.slot < kMaxSlots && segment.contains(reference.offset, size);
    return is_sound ? segment.data() + reference.offset : nullptr;
  }

  bool has_room() {
    if (cells_written_ == cells_allowed_) [[unlikely]] {
      cells_allowed_ = in_->cells_read.load(std::memory_order_acquire) + std::uint32_t{kCells};
    }
    return cells_written_ != cells_allowed_;
  }

  void publish(Cell& cell, const Header& header, std::size_t size) {
    cell.size = static_cast<std::uint32_t>(size);
    cell.header = header;
    cell.stamp.store(++cells_written_, std::memory_order_release);
  }

  Status fill_slot(Cell& cell, Bytes payload, Payload novelty);
  bool fill_kept_slot(Bytes payload, SlotReference& reference);
  bool find_in_heaps(Message& message, std::size_t size);
  void finish_with(SlotReference reference, std::size_t size) noexcept;
  void hand_back(std::uint32_t word, std::uint64_t slots);

  ShmLane* lane_;
  const Mapping* own_segment_;
  SlotPool* pool_;
  Outbox* out_ = nullptr;
  const Outbox* in_ = nullptr;
  Mapping peer_segment_;

  std::uint32_t cells_written_ = 0;
  std::uint32_t cells_allowed_ = kCells;  // As of the last look at the peer's count.
  std::uint32_t cells_read_ = 0;

  Mapping peer_heap_;
  Loans loans_;
  Replies replies_;

  std::array<Kept, SlotPool::kClasses> kept_{};
  std::uint32_t slots_owed_ = 0;
  // A bit for each slot. `lent_` marks those that the peer has; `flips_` is its `slots_returned`
  // as far as that has been accounted for.
  std::array<std::uint64_t, kSlotWords> lent_{};
  std::array<std::uint64_t, kSlotWords> flips_{};
  // The outbox's `slots_returned`, which is slow to read once the peer has.
  std::array<std::uint64_t, kSlotWords> returns_{};
};

}  // namespace sharp::shm
