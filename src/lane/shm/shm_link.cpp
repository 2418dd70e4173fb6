#include "lane/shm/shm_link.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "base/prefetch.hpp"
#include "lane/shm/shm_lane.hpp"

namespace sharp::shm {

ShmLink::Connection& ShmLink::connection() {
  if (!connection_) {
    auto made = std::make_unique<Connection>(*pool_, lane_->window_budget());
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

Status ShmLink::send(const Header& header, Bytes payload, SendHint hint,
                     Completion& /*completion*/) {
  if (!has_room() && !make_room()) return Status::again;
  Cell& cell = out_->cells[cells_written_ % kCells];
  if (payload.size() <= kShortLimit) {
    copy_short(cell.payload.data(), payload);
  } else if (const Status status = fill_slot(cell, payload, hint); status != Status::ok) {
    return status;
  }
  publish(cell, header, payload.size());
  return Status::ok;
}

// Both follow a message in the same direction, so the outbox or inbox exists.
void ShmLink::prefetch(Direction direction, std::size_t size) const {
  const std::size_t length = std::min(size, kMostPrefetched);
  if (direction == Direction::send) {
    prefetch_for_writing(bytes_of(out_->cells[(cells_written_ + kCellsAhead) % kCells].header));
    const std::uint32_t slot = size > kShortLimit ? pool_->next_free(size) : SlotPool::kNone;
    if (slot != SlotPool::kNone) prefetch_for_writing({pool_->place_of(slot).memory, length});
    return;
  }
  prefetch_for_reading(bytes_of(in_->cells[(cells_read_ + 1) % kCells].header));
  if (size <= kShortLimit || !has_message()) return;
  if (const std::byte* payload = find(load<SlotReference>(next().payload.data()), size)) {
    prefetch_for_reading({payload, length});
  }
}

[[gnu::noinline]] Status ShmLink::fill_slot(Cell& cell, Bytes payload, SendHint hint) {
  if (payload.size() > SlotPool::kLargest) return Status::exceeds_limit;
  SlotReference reference{};
  if (hint != SendHint::single_reader || !fill_kept_slot(payload, reference)) {
    if (!lane_->publish(slots(), payload, hint, reference)) return Status::again;
    slots().note_sent(reference);
  }
  copy_bytes(cell.payload.data(), bytes_of(reference));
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
  copy_bytes(slot, payload);
  return true;
}

[[gnu::noinline]] bool ShmLink::send_reference(const Header& header, Bytes payload,
                                               const DirectWriteTarget& target,
                                               Completion& completion) {
  const std::optional<std::uint64_t> offset = lane_->heap().find(payload);
  if (!offset || payload.size() <= kShortLimit || payload.size() > SlotPool::kLargest ||
      !ShmLane::maps_heaps(address_) || !(has_room() || make_room())) {
    return false;
  }
  const std::optional<std::uint32_t> id = references().grant(completion);
  if (!id) return false;
  HeapReference reference{.id = *id, .offset = *offset};
  if (target.place != nullptr) {
    if (const auto place = lane_->heap().find({target.place, payload.size()})) {
      reference.target_address = reinterpret_cast<std::uintptr_t>(target.place);
      reference.target_offset = *place;
      reference.target_number = target.number;
    }
  }
  Cell& cell = out_->cells[cells_written_ % kCells];
  copy_bytes(cell.payload.data(), bytes_of(reference));
  publish(cell, header, payload.size());
  return true;
}

std::byte* ShmLink::begin_direct_write(const Message& reference, std::uint32_t number,
                                       std::size_t size) {
  const auto terms = load<HeapReference>(reference.short_payload.data());
  if (reference.owner != &references() || terms.target_address == 0 ||
      terms.target_number != number || reference.size != size) {
    return nullptr;
  }
  std::byte* place = connection_->peer.map_in_heap(terms.target_offset, size);
  return place != nullptr && references().begin_write(reference.slot) ? place : nullptr;
}

bool ShmLink::send_written(const Message& reference, const Header& header) {
  if (!has_room() && !make_room()) return false;
  const DirectWriteReference written{
      .address = load<HeapReference>(reference.short_payload.data()).target_address};
  Cell& cell = out_->cells[cells_written_ % kCells];
  copy_bytes(cell.payload.data(), bytes_of(written));
  publish(cell, header, reference.size);
  return true;
}

// Looks for the peer's handshake. Returns whether there is then a message to read.
[[gnu::noinline]] bool ShmLink::find_inbox() {
  lane_->accept_handshakes();
  return has_message();
}

// A message whose payload cannot be mapped stays the next, and a malformed one is dropped.
bool ShmLink::receive(Message& message) {
  if (!has_message() && (has_inbox() || !find_inbox())) return false;
  const Cell& cell = next();
  const std::uint32_t size = cell.size;
  message.header = cell.header;
  message.short_payload = cell.payload;
  message.size = 0;
  message.from = this;
  message.owner = nullptr;
  const bool is_sound = size <= kShortLimit || locate(message, size);
  in_->cells_read.store(++cells_read_, std::memory_order_release);
  if (is_sound) message.size = size;
  return is_sound;
}

bool ShmLink::locate(Message& message, std::size_t size) {
  if (size > SlotPool::kLargest) return false;
  message.data = find(load<SlotReference>(message.short_payload.data()), size);
  if (message.data == nullptr) return locate_slowly(message, size);
  message.owner = this;
  connection_->peer.hold();
  return true;
}

[[gnu::noinline]] bool ShmLink::locate_slowly(Message& message, std::size_t size) {
  const auto slot = load<SlotReference>(message.short_payload.data());
  const auto reference = load<HeapReference>(message.short_payload.data());
  const auto written = load<DirectWriteReference>(message.short_payload.data());
  PayloadOwner* owner = nullptr;
  if (reference.mark == HeapReference::kMark && reference.id < kMaxReferences) {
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
  if (message.data == nullptr) return false;
  message.owner = owner;
  if (owner != &connection_->direct_writes) connection_->peer.hold();
  return true;
}

}  // namespace sharp::shm
