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

// The zero-copy references on one link, in both directions: the messages whose payloads stay in
// their sender's memory.
//
// A reference is pending until its reader releases it. The sender may revoke it sooner. That cannot
// stop a read that is under way, so a reader checks afterwards that it was not revoked.
//
// Before a direct write, the reader sets `writing_to` and then checks for revocation. The sender
// revokes and then checks `writing_to`, so at least one of them sees the other. If the sender does,
// the reference stays pending until the write has ended.
class References final : public PayloadOwner {
 public:
  explicit References(PeerMemory& peer) : peer_(&peer) {}

  void set_outbox(Outbox& outbox) { out_ = &outbox; }
  void set_inbox(const Outbox& inbox) { in_ = &inbox; }

  // Allocates a reference's id, unless all are in use.
  std::optional<std::uint32_t> grant(Completion& completion) {
    if (granted_ == UINT64_MAX) collect();
    if (granted_ == UINT64_MAX) return std::nullopt;
    const auto id = static_cast<std::uint32_t>(std::countr_one(granted_));
    if (is_revoked(id)) set_revoked(revoked_ ^ std::uint64_t{1} << id);
    granted_ |= std::uint64_t{1} << id;
    completions_[id] = &completion;
    ++completion.pending;
    return id;
  }

  bool is_granted(std::uint32_t id) const { return (granted_ >> id & 1) != 0; }
  bool is_revoked(std::uint32_t id) const { return (revoked_ >> id & 1) != 0; }
  bool is_idle() const { return (granted_ | revoking_) == 0; }

  void collect() {
    if (is_idle()) return;
    const std::uint64_t returned =
        (out_->references_returned.load(std::memory_order_acquire) ^ flips_) & granted_;
    flips_ ^= returned;
    granted_ ^= returned;
    finish(returned & ~revoked_, Status::ok);
    if (revoking_ != 0) finish_revocations();
  }

  void revoke(const Completion& completion) {
    const std::uint64_t references = pending_for(completion);
    if (references == 0) return;
    set_revoked(revoked_ | references);
    revoking_ |= references;
    finish_revocations();
  }

  bool awaits_end_of_write() const { return revoking_ != 0; }
  // Stops waiting for the end of a write by the peer, since it may have died during it.
  void forget_peer() { has_lost_peer_ = true; }
  bool has_lost_peer() const { return has_lost_peer_; }

  // Returns false if the reference has been revoked.
  bool begin_write(std::uint32_t id) {
    in_->writing_to.exchange(std::uint64_t{1} << id);
    const bool is_allowed = (in_->references_revoked.load() >> id & 1) == 0;
    if (!is_allowed) end_write();
    return is_allowed;
  }

  void end_write() { in_->writing_to.store(0, std::memory_order_release); }

  // A bit for each reference that counts in `completion`.
  std::uint64_t pending_for(const Completion& completion) const {
    std::uint64_t references = 0;
    for (std::uint32_t id = 0; id < kMaxReferences; ++id) {
      if (completions_[id] == &completion) references |= std::uint64_t{1} << id;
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
    const auto reference = load<HeapReference>(message.short_payload.data());
    return reference.mark == HeapReference::kMark && reference.target_address != 0;
  }

 private:
  void finish_revocations() {
    const std::uint64_t safe = revoking_ & ~(has_lost_peer_ ? 0 : out_->writing_to.load());
    revoking_ ^= safe;
    finish(safe, Status::canceled);
  }

  // The exchange is a full barrier, so the revocation is visible before anything that the
  // application then writes to its buffer.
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
  std::uint64_t granted_ = 0;  // Sent, and not yet released.
  // Local copies of `references_revoked` and `references_returned`, which are slow to read there.
  std::uint64_t revoked_ = 0;
  std::uint64_t returns_ = 0;
  std::uint64_t flips_ = 0;     // The peer's `references_returned`, as last collected.
  std::uint64_t revoking_ = 0;  // Revoked, and still pending.
  bool has_lost_peer_ = false;
  std::array<Completion*, kMaxReferences> completions_{};
};

// The PayloadOwner of the direct writes that have arrived. They lie in this endpoint's own heap.
class DirectWrites final : public PayloadOwner {
 public:
  void release(const Message& /*message*/) noexcept override {}
  bool is_zcopy() const override { return true; }
};

}  // namespace sharp::shm
