#include "lane/shm/shm_link.hpp"

#include <new>
#include <utility>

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

// A peer that has gone counts as greeted. What is sent to it stays unread, like that to one that
// goes later, and the engine finds out why.
Doorway::Delivery ShmLink::greet() {
  if (has_greeted()) return greeting_;
  std::optional<Segment::Piece>& place = connection().outbox;
  if (!place) place = lane_->take_outbox();
  auto* outbox = new (place->memory) Outbox{};
  greeting_ = lane_->send_greeting(address_, *place);
  if (greeting_ != Doorway::Delivery::again) {
    out_ = outbox;
    loans().set_outbox(*outbox);
  }
  return greeting_;
}

void ShmLink::accept(const Doorway::Visit& visit) {
  if (has_inbox()) return;
  in_ = &connection().peer.open(visit.segment, visit.heap, visit.greeting.outbox);
  loans().set_inbox(*in_);
}

[[gnu::noinline]] bool ShmLink::make_room() {
  greet();
  return has_room();
}

std::optional<Segment::Piece> ShmLink::close() {
  slots().reclaim();
  return connection_->outbox;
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
  if (!kept) return false;
  std::byte* slot = connection_->peer.find_in_segment(kept->offset, payload.size());
  if (slot == nullptr) {  // Its window has been unmapped since.
    slots().finish_with({kept->slot, SlotReference::Terms::lent, kept->offset}, payload.size(),
                        *in_);
    return false;
  }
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
  if (loan.lender != &loans() || terms.reply_address == 0 || terms.reply_number != number ||
      loan.size != size) {
    return nullptr;
  }
  std::byte* place = connection_->peer.map_in_heap(terms.reply_offset, size);
  return place != nullptr && loans().start_reply(loan.slot) ? place : nullptr;
}

bool ShmLink::reply(const Message& loan, const Header& header) {
  if (!has_room() && !make_room()) return false;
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
    if (has_inbox()) return false;
    lane_->accept_greetings();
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
  in_->cells_read.store(++cells_read_, std::memory_order_release);
  if (is_sound) message.size = size;
  return is_sound;
}

bool ShmLink::locate(Message& message, std::size_t size) {
  if (size > SlotPool::kLargest) return false;
  message.loan = find(load<SlotReference>(message.short_payload.data()), size);
  if (message.loan == nullptr) return locate_slowly(message, size);
  message.lender = this;
  connection_->peer.hold();
  return true;
}

[[gnu::noinline]] bool ShmLink::locate_slowly(Message& message, std::size_t size) {
  const auto slot = load<SlotReference>(message.short_payload.data());
  const auto loan = load<LoanReference>(message.short_payload.data());
  const auto reply = load<ReplyReference>(message.short_payload.data());
  Lender* lender = nullptr;
  if (loan.mark == LoanReference::kMark && loan.loan < kMaxLoans) {
    message.loan = connection_->peer.map_in_heap(loan.offset, size);
    message.slot = loan.loan;
    lender = &loans();
  } else if (reply.mark == ReplyReference::kMark) {
    const auto* place = reinterpret_cast<const std::byte*>(reply.address);
    if (lane_->heap().find({place, size})) message.loan = place;
    lender = &connection_->replies;
  } else if (slot.slot < kMaxSlots && slot.terms != SlotReference::Terms::returned) {
    message.loan = connection_->peer.map_in_segment(slot.offset, size);
    lender = this;
  }
  if (message.loan == nullptr) return false;
  message.lender = lender;
  if (lender != &connection_->replies) connection_->peer.hold();
  return true;
}

}  // namespace sharp::shm
