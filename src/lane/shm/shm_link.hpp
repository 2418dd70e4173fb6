#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/copy.hpp"
#include "lane/shared_memory.hpp"
#include "lane/shm/descriptor_socket.hpp"
#include "lane/shm/layout.hpp"
#include "lane/shm/peer_memory.hpp"
#include "lane/shm/references.hpp"
#include "lane/shm/segment.hpp"
#include "lane/shm/single_copies.hpp"
#include "lane/shm/slot_account.hpp"

namespace sharp::shm {

class ShmLane;

// A ring of cells in each direction, each in its writer's segment.
//
// The two directions are independent, and each takes no shared memory until it is first used. Its
// sender then makes an outbox and passes its descriptors in a handshake, which needs no answer. So
// no descriptor is left in flight to a rank that has no reason to poll, where it would count
// against the user's ulimit -n.
class ShmLink final : public Link, public PayloadOwner, ZeroCopyLink {
 public:
  ShmLink(ShmLane& lane, SlotPool& pool, std::uint64_t address)
      : Link(LaneKind::shm), lane_(&lane), pool_(&pool), address_(address) {}

  std::uint64_t address() const { return address_; }

  // These two throw Error, and may be repeated.
  //
  // Passes this end's files to the peer, unless that has been done.
  DescriptorSocket::Delivery send_handshake();
  // Maps the files of the peer's handshake.
  void accept(const DescriptorSocket::Received& received);

  bool has_outbox() const { return out_ != nullptr; }
  bool has_inbox() const { return in_ != &kEmptyOutbox; }
  // For a peer that has gone. Takes back its slots, and gives the outbox, which is then free.
  std::optional<Segment::Piece> close();

  Status send(const Header& header, Bytes payload, SendHint hint, Completion& completion) override;
  void prefetch(Direction direction, std::size_t size) const override;
  ZeroCopyLink* zero_copy() override { return this; }
  ArrivalFlag arrival_flag() const override { return {&next().stamp, cells_read_ + 1}; }
  // A neighbour that is cut off from the network can still write to shared memory.
  void abort(Loss loss) override {
    if (loss == Loss::endpoint && connection_) references().forget_peer();
  }
  bool receive(Message& message) override;
  void release(const Message& message) noexcept override {
    slots().finish_with(load<SlotReference>(message.short_payload.data()), message.size, *in_);
    connection_->peer.release();
  }

  bool offers_direct_write(const Message& message) const override {
    return load<SlotReference>(message.short_payload.data()).terms !=
           SlotReference::Terms::must_return;
  }

  // Whether the kernel lets this process read the peer's memory. It needs an inbox.
  bool probe_single_copy();
  // As SharedMemory::collect_references. Returns whether any are left.
  bool collect_references();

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

 private:
  static constexpr std::uint32_t kCellsAhead = 3;  // Beyond those that the reader may be polling.
  static constexpr std::size_t kMostPrefetched = 512;

  // What only a link that is in use has.
  struct Connection {
    Connection(ShmLane& lane, SlotPool& pool, std::uint64_t address);

    PeerMemory peer;
    std::optional<Segment::Piece> outbox;
    References references;
    DirectWrites direct_writes;
    SlotAccount slots;
    SingleCopies single_copies;
  };

  const std::byte* find(SlotReference reference, std::size_t size) const {
    if (reference.terms == SlotReference::Terms::returned) return pool_->find(reference.slot, size);
    return reference.slot < kMaxSlots ? connection_->peer.find_in_segment(reference.offset, size)
                                      : nullptr;
  }

  bool send_reference(const Header& header, Bytes payload, const DirectWriteTarget& target,
                      Completion& completion) override;
  bool send_private(const Header& header, Bytes payload, Completion& completion) override;
  bool fetch(const Message& message, std::byte* target) override {
    return connection_->single_copies.fetch(*in_, connection_->peer, message, target);
  }
  bool withdraw(const Message& message) override;
  std::byte* begin_direct_write(const Message& reference, std::uint32_t number,
                                std::size_t size) override;
  void end_direct_write(const Message& reference) override {
    if (reference.owner != this) references().end_write();
  }
  bool send_written(Message& reference, const Header& header) override;

  const Cell& next() const { return in_->cells[cells_read_ % kCells]; }
  bool has_message() const {
    return next().stamp.load(std::memory_order_acquire) == cells_read_ + 1;
  }

  bool has_room() {
    if (cells_written_ == cells_allowed_ && has_outbox()) [[unlikely]] {
      cells_allowed_ = out_->cells_read.load(std::memory_order_acquire) + std::uint32_t{kCells};
    }
    return cells_written_ != cells_allowed_;
  }

  // `contents` is the payload if that is short, and otherwise says where it is.
  [[gnu::always_inline]] void publish(const Header& header, std::size_t size, Bytes contents) {
    Cell& cell = out_->cells[cells_written_ % kCells];
    const std::uint32_t number = ++cells_written_;
    cell.size = static_cast<std::uint32_t>(size);
    // Word by word, as the caller has just stored it. One wide load would wait for those stores.
    cell.header.words[0] = header.words[0];
    cell.header.words[1] = header.words[1];
    copy_short(cell.payload.data(), contents);
    cell.stamp.store(number, std::memory_order_release);
  }

  Connection& connection();
  bool make_room();
  std::optional<std::uint32_t> grant(Completion& completion);
  Status send_slowly(const Header& header, Bytes payload, SendHint hint);
  bool fill_kept_slot(Bytes payload, SlotReference& reference);
  bool receive_first(Message& message);
  bool receive_long(Message& message);
  bool locate_slowly(Message& message, std::size_t size);

  ShmLane* lane_;
  SlotPool* pool_;
  std::uint64_t address_;  // Of the peer's lane.
  std::unique_ptr<Connection> connection_;
  Outbox* out_ = nullptr;  // Null until the handshake has been sent.
  const Outbox* in_ = &kEmptyOutbox;

  std::uint32_t cells_written_ = 0;
  std::uint32_t cells_allowed_ = 0;  // As of the last look at the peer's count.
  std::uint32_t cells_read_ = 0;
  bool is_lending_ = false;  // The lane collects its references.
  DescriptorSocket::Delivery handshake_ = DescriptorSocket::Delivery::again;
};

}  // namespace sharp::shm
