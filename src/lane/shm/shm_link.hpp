#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/prefetch.hpp"
#include "lane/lane.hpp"
#include "lane/shm/descriptor_socket.hpp"
#include "lane/shm/layout.hpp"
#include "lane/shm/peer_memory.hpp"
#include "lane/shm/references.hpp"
#include "lane/shm/segment.hpp"
#include "lane/shm/slot_account.hpp"

namespace sharp::shm {

class ShmLane;

// A ring of cells in each direction, each in its writer's segment.
//
// The two directions are independent, and each takes no shared memory until it is first used. Its
// sender then makes an outbox and passes its files in a greeting, which needs no answer. So no
// descriptor is left in flight to a rank that has no reason to look, where it would count against
// the user's ulimit -n.
class ShmLink final : public Link, public PayloadOwner {
 public:
  ShmLink(ShmLane& lane, SlotPool& pool, std::uint64_t address)
      : Link(LaneKind::shm), lane_(&lane), pool_(&pool), address_(address) {}

  std::uint64_t address() const { return address_; }

  // These two throw Error, and may be repeated.
  //
  // Passes this end's files to the peer, unless that has been done.
  DescriptorSocket::Delivery send_handshake();
  // Takes in the peer's.
  void accept(const DescriptorSocket::Received& received);

  bool has_outbox() const { return out_ != nullptr; }
  bool has_inbox() const { return in_ != &kSilence; }
  // For a peer that has gone. Takes back its slots, and gives the outbox, which is then free.
  std::optional<Segment::Piece> close();

  Status send(const Header& header, Bytes payload, SendHint hint,
              Completion& /*completion*/) override {
    return has_room() || make_room() ? send(header, payload, hint) : Status::again;
  }
  bool send_reference(const Header& header, Bytes payload, const DirectWriteTarget& target,
                      Completion& completion) override;
  std::byte* begin_direct_write(const Message& loan, std::uint32_t number,
                                std::size_t size) override;
  void end_direct_write() override { references().end_write(); }
  bool reply(const Message& loan, const Header& header) override;
  // A neighbour that is cut off from the network can still write to shared memory.
  void abort(Loss loss) override {
    if (loss == Loss::endpoint && connection_) references().forget_reader();
  }
  bool receive(Message& message) override;
  void release(const Message& message) noexcept override {
    slots().finish_with(load<SlotReference>(message.short_payload.data()), message.size, *in_);
    connection_->peer.release();
  }

  // These two are for a link that has been used.
  References& references() { return connection_->references; }
  SlotAccount& slots() { return connection_->slots; }

  void collect_slots() {
    if (has_outbox()) slots().collect(*out_);
  }
  void set_starved(bool is_starved) {
    if (has_outbox() && out_->is_starved.load(std::memory_order_relaxed) != is_starved) {
      out_->is_starved.store(is_starved, std::memory_order_relaxed);
    }
  }
  bool peer_is_starved() const { return in_->is_starved.load(std::memory_order_relaxed); }

  // The rest of this is the short path, for a caller that knows the lane. It makes no connection
  // and maps nothing, and finds no room and no message where that would be needed.
  Status send(const Header& header, Bytes payload, SendHint hint) {
    if (!has_room()) return Status::again;
    Cell& cell = out_->cells[cells_written_ % kCells];
    if (payload.size() <= kShortLimit) {
      copy_short(cell.payload.data(), payload);
    } else if (const Status status = fill_slot(cell, payload, hint); status != Status::ok) {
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

  // Null unless it is in the cell, or in a slot that is mapped.
  const std::byte* payload_of(const Cell& cell, std::size_t size) const {
    if (size <= kShortLimit) return cell.payload.data();
    return find(load<SlotReference>(cell.payload.data()), size);
  }

  // For one that payload_of() has found.
  void pop(std::size_t size) {
    if (size > kShortLimit) {
      slots().finish_with(load<SlotReference>(next().payload.data()), size, *in_);
    }
    in_->cells_read.store(++cells_read_, std::memory_order_release);
  }

  // In a run of messages one way, these fetch the lines of the next few while the caller is away.
  void prepare_to_send(std::size_t size) const {
    prefetch_for_writing(bytes_of(out_->cells[(cells_written_ + kCellsAhead) % kCells].header));
    const std::uint32_t slot = size > kShortLimit ? pool_->next_free(size) : SlotPool::kNone;
    if (slot == SlotPool::kNone) return;
    prefetch_for_writing({pool_->place_of(slot).memory, std::min(size, kMostPrefetched)});
  }

  void prepare_to_receive(std::size_t size) const {
    prefetch_for_reading(bytes_of(in_->cells[(cells_read_ + 1) % kCells].header));
    const Cell* cell = size > kShortLimit ? peek(0) : nullptr;
    if (const std::byte* payload = cell != nullptr ? payload_of(*cell, size) : nullptr) {
      prefetch_for_reading({payload, std::min(size, kMostPrefetched)});
    }
  }

 private:
  static constexpr std::uint32_t kCellsAhead = 3;  // Beyond those that the reader may be polling.
  static constexpr std::size_t kMostPrefetched = 512;

  // What only a link that is in use has.
  struct Connection {
    Connection(SlotPool& pool, WindowBudget& budget)
        : peer(budget), references(peer), slots(pool) {}

    PeerMemory peer;
    std::optional<Segment::Piece> outbox;
    References references;
    DirectWrites direct_writes;
    SlotAccount slots;
  };

  const std::byte* find(SlotReference reference, std::size_t size) const {
    if (reference.terms == SlotReference::Terms::returned) return pool_->find(reference.slot, size);
    return reference.slot < kMaxSlots ? connection_->peer.find_in_segment(reference.offset, size)
                                      : nullptr;
  }

  bool has_room() {
    if (cells_written_ == cells_allowed_ && has_outbox()) [[unlikely]] {
      cells_allowed_ = out_->cells_read.load(std::memory_order_acquire) + std::uint32_t{kCells};
    }
    return cells_written_ != cells_allowed_;
  }

  void publish(Cell& cell, const Header& header, std::size_t size) {
    cell.size = static_cast<std::uint32_t>(size);
    cell.header = header;
    cell.stamp.store(++cells_written_, std::memory_order_release);
  }

  Connection& connection();
  bool make_room();
  Status fill_slot(Cell& cell, Bytes payload, SendHint hint);
  bool fill_kept_slot(Bytes payload, SlotReference& reference);
  bool locate(Message& message, std::size_t size);
  bool locate_slowly(Message& message, std::size_t size);

  ShmLane* lane_;
  SlotPool* pool_;
  std::uint64_t address_;  // Of the peer's lane.
  std::unique_ptr<Connection> connection_;
  Outbox* out_ = nullptr;  // Until the peer has been greeted.
  const Outbox* in_ = &kSilence;

  std::uint32_t cells_written_ = 0;
  std::uint32_t cells_allowed_ = 0;  // As of the last look at the peer's count.
  std::uint32_t cells_read_ = 0;
  DescriptorSocket::Delivery handshake_ = DescriptorSocket::Delivery::again;
};

}  // namespace sharp::shm
