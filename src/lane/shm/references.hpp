#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>

#include "lane/lane.hpp"
#include "lane/shm/layout.hpp"
#include "lane/shm/peer_memory.hpp"

namespace sharp::shm {

// The messages on one link whose payloads stay in their sender's heap, in both directions.
//
// A loan is pending until its reader hands it back. The sender may call it in sooner, which cannot
// stop a reader that is under way, so a reader asks afterwards whether what it has read is good.
//
// A reader that has been invited to reply says that it is writing, and then looks whether the loan
// has been called in. The sender does these in the other order, so one of them sees the other. If
// that is the sender, the loan stays pending until the writing is over.
class References final : public PayloadOwner {
 public:
  explicit References(PeerMemory& peer) : peer_(&peer) {}

  void set_outbox(Outbox& outbox) { out_ = &outbox; }
  void set_inbox(const Outbox& inbox) { in_ = &inbox; }

  // Its number, unless too many are out.
  std::optional<std::uint32_t> grant(Completion& completion) {
    if (granted_ == UINT64_MAX) collect();
    if (granted_ == UINT64_MAX) return std::nullopt;
    const auto loan = static_cast<std::uint32_t>(std::countr_one(granted_));
    if ((revoked_ >> loan & 1) != 0) set_revoked(revoked_ ^ std::uint64_t{1} << loan);
    granted_ |= std::uint64_t{1} << loan;
    completions_[loan] = &completion;
    ++completion.pending;
    return loan;
  }

  void collect() {
    if ((granted_ | overdue_) == 0) return;
    const std::uint64_t returned =
        (out_->references_returned.load(std::memory_order_acquire) ^ flips_) & granted_;
    flips_ ^= returned;
    granted_ ^= returned;
    finish(returned & ~revoked_, Status::ok);
    if (overdue_ != 0) finish_overdue();
  }

  void revoke(const Completion& completion) {
    const std::uint64_t references = pending_for(completion);
    if (references == 0) return;
    set_revoked(revoked_ | references);
    overdue_ |= references;
    finish_overdue();
  }

  bool awaits_end_of_write() const { return overdue_ != 0; }
  // It may have died in the middle of a reply.
  void forget_reader() { has_lost_reader_ = true; }

  // Returns false if the loan has been called in.
  bool begin_write(std::uint32_t loan) {
    in_->writing_to.exchange(std::uint64_t{1} << loan);
    const bool is_allowed = (in_->references_revoked.load() >> loan & 1) == 0;
    if (!is_allowed) end_write();
    return is_allowed;
  }

  void end_write() { in_->writing_to.store(0, std::memory_order_release); }

  // A bit for each.
  std::uint64_t pending_for(const Completion& completion) const {
    std::uint64_t references = 0;
    for (std::uint32_t loan = 0; loan < kMaxReferences; ++loan) {
      if (completions_[loan] == &completion) references |= std::uint64_t{1} << loan;
    }
    return references;
  }

  void release(const Message& message) noexcept override {
    in_->references_returned.store(returns_ ^= std::uint64_t{1} << message.slot,
                                   std::memory_order_release);
    peer_->release();
  }

  bool is_zcopy() const override { return true; }

  bool is_intact(const Message& message) const override {
    std::atomic_thread_fence(std::memory_order_acquire);
    return (in_->references_revoked.load(std::memory_order_relaxed) >> message.slot & 1) == 0;
  }

  bool offers_direct_write(const Message& message) const override {
    return load<HeapReference>(message.short_payload.data()).target_address != 0;
  }

 private:
  void finish_overdue() {
    const std::uint64_t safe = overdue_ & ~(has_lost_reader_ ? 0 : out_->writing_to.load());
    overdue_ ^= safe;
    finish(safe, Status::canceled);
  }

  // Before anything that the application then writes to its buffer.
  void set_revoked(std::uint64_t references) {
    out_->references_revoked.exchange(revoked_ = references);
  }

  void finish(std::uint64_t references, Status status) {
    for (; references != 0; references &= references - 1) {
      std::exchange(completions_[static_cast<std::size_t>(std::countr_zero(references))], nullptr)
          ->finish(status);
    }
  }

  PeerMemory* peer_;
  Outbox* out_ = nullptr;
  const Outbox* in_ = nullptr;
  std::uint64_t granted_ = 0;  // And not handed back.
  std::uint64_t revoked_ = 0;  // This and the next are shared too, and slow to read there.
  std::uint64_t returns_ = 0;
  std::uint64_t flips_ =
      0;  // The peer's `references_returned`, as far as that has been accounted for.
  std::uint64_t overdue_ = 0;  // Called in, and still pending.
  bool has_lost_reader_ = false;
  std::array<Completion*, kMaxReferences> completions_{};
};

// Stands behind the replies that have arrived, which lie in this endpoint's own heap.
class DirectWrites final : public PayloadOwner {
 public:
  void release(const Message& /*message*/) noexcept override {}
  bool is_zcopy() const override { return true; }
};

}  // namespace sharp::shm
