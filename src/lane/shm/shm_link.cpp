#include "lane/shm/shm_link.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "base/copy.hpp"
#include "base/prefetch.hpp"
#include "lane/shm/shm_lane.hpp"

namespace sharp::shm {

ShmLink::Connection::Connection(ShmLane& lane, SlotPool& pool, std::uint64_t address)
    : peer(lane.window_budget()),
      references(peer),
      slots(pool),
      single_copies(lane, pool, references, address) {}

ShmLink::Connection& ShmLink::connection() {
  if (!connection_) {
    auto made = std::make_unique<Connection>(*lane_, *pool_, address_);
    lane_->start_polling(*this);
    connection_ = std::move(made);
  }
  return *connection_;
}

// The handshake counts as done if the peer has gone. What is sent to it stays unread, just as if it
// had gone later, and the engine finds out why.
DescriptorSocket::Delivery ShmLink::send_handshake() {
  if (has_outbox()) return handshake_;
  std::optional<Segment::Piece>& place = connection().outbox;
  if (!place) place = lane_->take_outbox();
  auto* outbox = new (place->memory) Outbox{};
  outbox->owner = lane_->cross_memory().self();
  handshake_ = lane_->pass_descriptors(address_, *place);
  if (handshake_ != DescriptorSocket::Delivery::again) {
    out_ = outbox;
    references().set_outbox(*outbox);
  }
  return handshake_;
}

void ShmLink::accept(const DescriptorSocket::Received& received) {
  if (has_inbox()) return;
  in_ = &connection().peer.open(received.segment, received.heap, received.handshake.outbox);
  references().set_inbox(*in_);
}

[[gnu::noinline]] bool ShmLink::make_room() {
  send_handshake();
  return has_room();
}

std::optional<Segment::Piece> ShmLink::close() {
  slots().reclaim();
  return connection_->outbox;
}

// The usual case calls nothing, and so saves no registers.
Status ShmLink::send(const Header& header, Bytes payload, SendHint hint,
                     Completion& /*completion*/) {
  if (cells_written_ == cells_allowed_ || payload.size() > kShortLimit) {
    return send_slowly(header, payload, hint);
  }
  publish(header, payload.size(), payload);
  return Status::ok;
}

// Both follow a message in the same direction, so the outbox or inbox exists.
void ShmLink::prefetch(Direction direction, std::size_t size) const {
  const std::size_t length = std::min(size, kMostPrefetched);
  if (direction == Direction::send) {
    prefetch_for_writing(bytes_of(out_->cells[(cells_written_ + kCellsAhead) % kCells].header));
    const std::uint32_t slot = size > kShortLimit ? pool_->next_free(size) : SlotPool::kNone;
    const bool is_timed = size >= SlotWriter::kShortestStreamed;
    if (slot == SlotPool::kNone || (is_timed && lane_->writer_for(size).is_streaming())) return;
    // A write that is timed must not have all its misses hidden.
    prefetch_for_writing({pool_->place_of(slot).memory, is_timed ? length : size});
    return;
  }
  prefetch_for_reading(bytes_of(in_->cells[(cells_read_ + 1) % kCells].header));
  if (size <= kShortLimit || !has_message()) return;
  if (const std::byte* payload = find(load<SlotReference>(next().payload.data()), size)) {
    prefetch_for_reading({payload, length});
  }
}

[[gnu::noinline]] Status ShmLink::send_slowly(const Header& header, Bytes payload, SendHint hint) {
  if (payload.size() > SlotPool::kLargest) return Status::exceeds_limit;
  if (!has_room() && !make_room()) return Status::again;
  SlotReference reference{};
  const bool needs_slot = payload.size() > kShortLimit;
  if (needs_slot && (hint != SendHint::single_reader || !fill_kept_slot(payload, reference))) {
    if (!lane_->publish(slots(), payload, hint, reference)) return Status::again;
    slots().note_sent(reference);
  }
  publish(header, payload.size(), needs_slot ? bytes_of(reference) : payload);
  return Status::ok;
}

bool ShmLink::fill_kept_slot(Bytes payload, SlotReference& reference) {
  const std::optional<SlotReference> kept = slots().take_kept(payload.size());
  if (!kept) return false;
  std::byte* slot = connection_->peer.find_in_segment(kept->offset, payload.size());
  if (slot == nullptr) {  // Its window has been unmapped since.
    slots().finish_with({kept->slot, SlotReference::Terms::must_return, kept->offset},
                        payload.size(), *in_);
    return false;
  }
  reference = {kept->slot, SlotReference::Terms::returned, kept->offset};
  copy_payload(slot, payload);
  return true;
}

// Empty if there is no room for the message, or no id.
std::optional<std::uint32_t> ShmLink::grant(Completion& completion) {
  if (!has_room() && !make_room()) return std::nullopt;
  if (!is_lending_) lane_->start_collecting(*this);
  is_lending_ = true;
  return references().grant(completion);
}

bool ShmLink::collect_references() {
  References& lent = references();
  lent.collect();
  // If the writer had no liveness socket, nothing aborts its link when it dies, so check here.
  if (lent.awaits_end_of_write() && DescriptorSocket::is_vacant(address_)) {
    lent.forget_peer();
    lent.collect();
  }
  connection_->single_copies.serve(*out_, slots());
  return is_lending_ = !lent.is_idle();
}

bool ShmLink::probe_single_copy() {
  return lane_->cross_memory().probe(in_->owner, address_);
}

[[gnu::noinline]] bool ShmLink::send_private(const Header& header, Bytes payload,
                                             Completion& completion) {
  if (payload.size() < kShortestPrivate || payload.size() > SlotPool::kLargest ||
      connection().single_copies.is_refused() || !lane_->cross_memory().check()) {
    return false;
  }
  const std::optional<std::uint32_t> id = grant(completion);
  if (!id) return false;
  connection_->single_copies.begin(*out_, *id, payload);
  publish(header, payload.size(),
          bytes_of(PrivateReference{.id = *id,
                                    .address = reinterpret_cast<std::uintptr_t>(payload.data())}));
  return true;
}

bool ShmLink::withdraw(const Message& message) {
  return connection_->single_copies.withdraw(*in_, message) || references().has_lost_peer() ||
         DescriptorSocket::is_vacant(address_);
}

[[gnu::noinline]] bool ShmLink::send_reference(const Header& header, Bytes payload,
                                               const DirectWriteTarget& target,
                                               Completion& completion) {
  const std::optional<std::uint64_t> offset = lane_->heap().find(payload);
  if (!offset || payload.size() <= kShortLimit || payload.size() > SlotPool::kLargest ||
      !ShmLane::maps_heaps(address_)) {
    return false;
  }
  const std::optional<std::uint32_t> id = grant(completion);
  if (!id) return false;
  HeapReference reference{.id = *id, .offset = *offset};
  if (target.place != nullptr) {
    if (const auto place = lane_->heap().find({target.place, payload.size()})) {
      reference.target_address = reinterpret_cast<std::uintptr_t>(target.place);
      reference.target_offset = *place;
      reference.target_number = target.number;
    }
  }
  publish(header, payload.size(), bytes_of(reference));
  return true;
}

std::byte* ShmLink::begin_direct_write(const Message& reference, std::uint32_t number,
                                       std::size_t size) {
  if (reference.size != size || !reference.offers_direct_write()) return nullptr;
  // NOLINTNEXTLINE(*-const-cast): slots are mapped for writing.
  if (reference.owner == this) return const_cast<std::byte*>(reference.data);
  const auto terms = load<HeapReference>(reference.short_payload.data());
  if (terms.target_number != number) return nullptr;
  std::byte* place = connection_->peer.map_in_heap(terms.target_offset, size);
  return place != nullptr && references().begin_write(reference.slot) ? place : nullptr;
}

bool ShmLink::send_written(Message& reference, const Header& header) {
  if (!has_room() && !make_room()) return false;
  if (reference.owner == this) {  // The slot goes back as it came, and is not released.
    using Terms = SlotReference::Terms;
    auto slot = load<SlotReference>(reference.short_payload.data());
    slot.terms = slot.terms == Terms::returned ? Terms::keepable : Terms::returned;
    publish(header, reference.size, bytes_of(slot));
    connection_->peer.release();
    reference.owner = nullptr;
    return true;
  }
  const DirectWriteReference written{
      .address = load<HeapReference>(reference.short_payload.data()).target_address};
  publish(header, reference.size, bytes_of(written));
  return true;
}

// The usual case calls nothing here either.
bool ShmLink::receive(Message& message) {
  const Outbox& inbox = *in_;
  const std::uint32_t number = cells_read_ + 1;
  const Cell& cell = next();
  if (cell.stamp.load(std::memory_order_acquire) != number) {
    return !has_inbox() && receive_first(message);
  }
  const std::uint32_t size = cell.size;
  message.header = cell.header;
  message.short_payload = cell.payload;
  message.size = size;
  message.from = this;
  message.owner = nullptr;
  if (size > kShortLimit) return receive_long(message);
  inbox.cells_read.store(cells_read_ = number, std::memory_order_release);
  return true;
}

[[gnu::noinline]] bool ShmLink::receive_first(Message& message) {
  lane_->accept_handshakes();
  return has_inbox() && receive(message);
}

// A message whose payload cannot be mapped stays the next, and a malformed one is dropped.
[[gnu::noinline]] bool ShmLink::receive_long(Message& message) {
  const std::uint32_t size = std::exchange(message.size, 0);
  if (size <= SlotPool::kLargest) {
    message.data = find(load<SlotReference>(message.short_payload.data()), size);
    if (message.data != nullptr) {
      message.owner = this;
      connection_->peer.hold();
    }
    if (message.data != nullptr || locate_slowly(message, size)) message.size = size;
  }
  in_->cells_read.store(++cells_read_, std::memory_order_release);
  return message.size > 0;
}

[[gnu::noinline]] bool ShmLink::locate_slowly(Message& message, std::size_t size) {
  const auto slot = load<SlotReference>(message.short_payload.data());
  const auto reference = load<HeapReference>(message.short_payload.data());
  const auto written = load<DirectWriteReference>(message.short_payload.data());
  const auto in_private = load<PrivateReference>(message.short_payload.data());
  const bool is_private = in_private.mark == PrivateReference::kMark &&
                          in_private.id < kMaxReferences && size >= kShortestPrivate;
  PayloadOwner* owner = nullptr;
  if (is_private) {
    message.slot = in_private.id;
    owner = &references();
  } else if (reference.mark == HeapReference::kMark && reference.id < kMaxReferences) {
    message.data = connection_->peer.map_in_heap(reference.offset, size);
    message.slot = reference.id;
    owner = &references();
  } else if (written.mark == DirectWriteReference::kMark) {
    const auto* place = reinterpret_cast<const std::byte*>(written.address);
    if (lane_->heap().find({place, size})) message.data = place;
    owner = &connection_->direct_writes;
  } else if (slot.slot < kMaxSlots && slot.terms != SlotReference::Terms::returned) {
    message.data = connection_->peer.map_in_segment(slot.offset, size);
    owner = this;
  }
  if (message.data == nullptr && !is_private) return false;
  message.owner = owner;
  if (owner != &connection_->direct_writes) connection_->peer.hold();
  return true;
}

}  // namespace sharp::shm
