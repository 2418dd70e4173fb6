#include "lane/shm/single_copies.hpp"

#include <unistd.h>

#include <bit>
#include <utility>

#include "base/copy.hpp"
#include "lane/shm/shm_lane.hpp"

namespace sharp::shm {
namespace {

using Stage = CopyRecord::Stage;

bool advance(CopyRecord& record, Stage from, Stage to) {
  return record.stage.compare_exchange_strong(from, to);
}

}  // namespace

SingleCopies::~SingleCopies() {
  while (open_ != 0) end(static_cast<std::uint32_t>(std::countr_zero(open_)));
}

void SingleCopies::begin(Outbox& outbox, std::uint32_t id, Bytes payload) {
  end(id);
  sent_[id].payload = payload;
  open_ |= std::uint64_t{1} << id;
  outbox.copies[id].stage.store(Stage::sent, std::memory_order_relaxed);
}

void SingleCopies::end(std::uint32_t id) {
  const std::uint32_t slot = std::exchange(sent_[id], {}).slot;
  if (slot != SlotPool::kNone) pool_->drop_reader(slot);
  open_ &= ~(std::uint64_t{1} << id);
}

void SingleCopies::serve(Outbox& outbox, const SlotAccount& reader) {
  for (std::uint64_t open = open_; open != 0; open &= open - 1) {
    const auto id = static_cast<std::uint32_t>(std::countr_zero(open));
    if (!references_->is_granted(id)) end(id);
    // A payload that has been revoked is the application's again.
    if (!references_->is_granted(id) || references_->is_revoked(id)) continue;

    CopyRecord& record = outbox.copies[id];
    const Stage stage = record.stage.load(std::memory_order_acquire);
    if (stage == Stage::refused) this->stage(record, sent_[id], reader);
    if (stage == Stage::offered && write(record, sent_[id])) return;
  }
}

// If it fails, the reader tries in its turn.
bool SingleCopies::write(CopyRecord& record, Sent& sent) {
  if (std::exchange(sent.has_tried_to_write, true)) return false;
  record.writer = ::gettid();
  if (!advance(record, Stage::offered, Stage::writing)) return false;
  Stage outcome = Stage::offered;
  try {
    if (lane_->cross_memory().write({record.token_address, record.reader}, peer_address_,
                                    sent.payload, record.target)) {
      outcome = Stage::written;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): the reader must not wait for ever.
  }
  record.stage.store(outcome, std::memory_order_release);
  return true;
}

void SingleCopies::stage(CopyRecord& record, Sent& sent, const SlotAccount& reader) {
  is_refused_ = true;
  SlotReference slot{};
  if (sent.slot != SlotPool::kNone ||
      !lane_->publish(reader, sent.payload, SendHint::fresh, slot)) {
    return;
  }
  sent.slot = slot.slot;
  record.staged_offset = slot.offset;
  advance(record, Stage::refused, Stage::staged);
}

bool SingleCopies::fetch(const Outbox& inbox, PeerMemory& sender, const Message& message,
                         std::byte* target) {
  CopyRecord& record = inbox.copies[message.slot];
  CrossMemory& kernel = lane_->cross_memory();
  switch (record.stage.load(std::memory_order_acquire)) {
    case Stage::sent:
      record.reader = kernel.self().id;
      record.token_address = kernel.self().token_address;
      record.target = {target, message.size};
      record.stage.store(kernel.check() ? Stage::offered : Stage::refused,
                         std::memory_order_release);
      return false;
    case Stage::offered:
      if (!advance(record, Stage::offered, Stage::reading)) return false;
      if (kernel.read(inbox.owner, peer_address_,
                      load<PrivateReference>(message.short_payload.data()).address,
                      {target, message.size})) {
        return true;
      }
      record.stage.store(Stage::refused, std::memory_order_release);
      return false;
    case Stage::written: return true;
    case Stage::staged:
      if (const std::byte* slot = sender.map_in_segment(record.staged_offset, message.size)) {
        copy_payload(target, {slot, message.size});
        return true;
      }
      throw Error(Status::invalid, "a peer has offered malformed shared memory");
    default: return false;
  }
}

// With the length at zero, only a system call that has begun can still write. So a sender that is
// stopped need not be waited for, wherever it has stopped.
bool SingleCopies::withdraw(const Outbox& inbox, const Message& message) {
  CopyRecord& record = inbox.copies[message.slot];
  std::atomic_ref(record.target.iov_len).store(0);
  const Stage stage = record.stage.load();
  if (stage != Stage::writing) return advance(record, stage, Stage::sent);
  return lane_->cross_memory().is_stopped(inbox.owner, peer_address_, record.writer);
}

}  // namespace sharp::shm
