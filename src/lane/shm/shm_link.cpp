#include "lane/shm/shm_link.hpp"

#include <new>
#include <utility>

#include "lane/shm/shm_lane.hpp"

namespace sharp::shm {

ShmLink::Connection::Connection(SlotPool& pool, Segment::Piece place)
    : outbox_place(place), loans(*new(place.memory) Outbox{}), slots(pool, outbox()) {}

ShmLink::Connection& ShmLink::connection() {
  if (!connection_) {
    connection_ = std::make_unique<Connection>(*pool_, lane_->take_outbox());
    lane_->start_polling(*this);
  }
  return *connection_;
}

// A peer that has gone counts as greeted. What is sent to it stays unread, like that to one that
// goes later, and the engine finds out why.
Doorway::Delivery ShmLink::greet() {
  if (has_greeted()) return greeting_;
  greeting_ = lane_->send_greeting(address_, connection().outbox_place);
  if (greeting_ != Doorway::Delivery::again) out_ = &connection_->outbox();
  return greeting_;
}

void ShmLink::accept(const Doorway::Visit& visit) {
  if (connection_ && connection_->peer_segment) return;
  Windows segment(visit.segment, Segment::kWindowSize);
  const std::size_t offset = visit.greeting.outbox;
  if (!segment.contains(offset, sizeof(Outbox)) || offset % alignof(Outbox) != 0) {
    throw Error(Status::invalid, "a peer has offered malformed shared memory");
  }
  if (visit.heap && ShmLane::takes_loans(lane_->address())) {
    connection().peer_heap = Windows(visit.heap, Heap::kWindowSize);
  }
  connection().peer_segment = std::move(segment);
  connection_->inbox_offset = offset;
}

bool ShmLink::open_inbox() {
  if (!has_inbox() && connection_ && connection_->peer_segment &&
      greet() != Doorway::Delivery::again) {
    set_inbox(*reinterpret_cast<const Outbox*>(
        connection_->peer_segment.map(connection_->inbox_offset, sizeof(Outbox))));
  }
  return has_inbox();
}

void ShmLink::set_inbox(const Outbox& inbox) {
  in_ = &inbox;
  loans().set_inbox(inbox);
}

[[gnu::noinline]] bool ShmLink::await_inbox() {
  lane_->accept_greetings();
  return open_inbox();
}

[[gnu::noinline]] bool ShmLink::make_room() {
  if (!has_greeted()) {
    greet();
  } else if (!has_inbox()) {
    await_inbox();
  }
  return has_room();
}

void ShmLink::unmap_if_unused() {
  if (users > 0 || cells_written_ > 0 || cells_read_ > 0) return;
  set_inbox(kSilence);
  connection_->peer_segment.unmap_all();
}

Segment::Piece ShmLink::close() {
  slots().reclaim();
  return connection_->outbox_place;
}

[[gnu::noinline]] Status ShmLink::fill_slot(Cell& cell, Bytes payload, Payload novelty) {
  if (payload.size() > SlotPool::kLargest) return Status::exceeds_limit;
  SlotReference reference{};
  if (novelty != Payload::sole || !fill_kept_slot(payload, reference)) {
    if (!lane_->publish(slots(), payload, novelty, reference)) return Status::again;
    slots().note_lent(reference);
  }
  copy_bytes(cell.payload.data(), bytes_of(reference));
  return Status::ok;
}

bool ShmLink::fill_kept_slot(Bytes payload, SlotReference& reference) {
  const std::optional<SlotReference> kept = slots().take_kept(payload.size());
  std::byte* slot = kept ? connection_->peer_segment.find(kept->offset, payload.size()) : nullptr;
  if (slot == nullptr) return false;
  reference = {kept->slot, SlotReference::Terms::returned, kept->offset};
  copy_bytes(slot, payload);
  return true;
}

[[gnu::noinline]] bool ShmLink::lend(const Header& header, Bytes payload,
                                     const Invitation& invitation, Completion& completion) {
  const std::optional<std::uint64_t> offset = lane_->heap().find(payload);
  if (!offset || payload.size() <= kShortLimit || payload.size() > SlotPool::kLargest ||
      !ShmLane::takes_loans(address_) || !(has_room() || make_room())) {
    return false;
  }
  const std::optional<std::uint32_t> loan = loans().grant(completion);
  if (!loan) return false;
  LoanReference reference{.loan = *loan, .offset = *offset};
  // Without the inbox, this end could not tell whether a reply is being written.
  if (invitation.place != nullptr && has_inbox()) {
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
  if (loan.lender != &loans() || terms.reply_address == 0 || terms.reply_number != number ||
      loan.size != size) {
    return nullptr;
  }
  std::byte* place = connection_->peer_heap.map(terms.reply_offset, size);
  return place != nullptr && loans().start_reply(loan.slot) ? place : nullptr;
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

// A message whose payload cannot be mapped stays the next, and a malformed one is dropped.
bool ShmLink::receive(Message& message) {
  const Cell* cell = peek(0);
  if (cell == nullptr) {
    if (has_inbox() || !await_inbox()) return false;
    cell = peek(0);
    if (cell == nullptr) return false;
  }

  const std::uint32_t size = cell->size;
  message.header = cell->header;
  message.short_payload = cell->payload;
  message.size = 0;
  message.from = this;
  message.lender = nullptr;
  const bool is_sound = size <= kShortLimit || locate(message, size);
  out_->cells_read.store(++cells_read_, std::memory_order_release);
  if (is_sound) message.size = size;
  return is_sound;
}

bool ShmLink::locate(Message& message, std::size_t size) {
  if (size > SlotPool::kLargest) return false;
  message.loan = find(load<SlotReference>(message.short_payload.data()), size);
  if (message.loan == nullptr) return locate_slowly(message, size);
  message.lender = this;
  return true;
}

[[gnu::noinline]] bool ShmLink::locate_slowly(Message& message, std::size_t size) {
  const auto slot = load<SlotReference>(message.short_payload.data());
  const auto loan = load<LoanReference>(message.short_payload.data());
  const auto reply = load<ReplyReference>(message.short_payload.data());
  Lender* lender = nullptr;
  if (loan.mark == LoanReference::kMark && loan.loan < kMaxLoans) {
    message.loan = connection_->peer_heap.map(loan.offset, size);
    message.slot = loan.loan;
    lender = &loans();
  } else if (reply.mark == ReplyReference::kMark) {
    const auto* place = reinterpret_cast<const std::byte*>(reply.address);
    if (lane_->heap().find({place, size})) message.loan = place;
    lender = &connection_->replies;
  } else if (slot.slot < kMaxSlots && slot.terms != SlotReference::Terms::returned) {
    message.loan = connection_->peer_segment.map(slot.offset, size);
    lender = this;
  }
  if (message.loan != nullptr) message.lender = lender;
  return message.loan != nullptr;
}

}  // namespace sharp::shm
