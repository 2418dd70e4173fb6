#pragma once

#include <array>
#include <cstdint>

#include "lane/shm/cross_memory.hpp"
#include "lane/shm/layout.hpp"
#include "lane/shm/peer_memory.hpp"
#include "lane/shm/references.hpp"
#include "lane/shm/slot_account.hpp"

namespace sharp::shm {

class ShmLane;

// The messages on one link whose payloads stay in their sender's private memory, in both
// directions. Each is a reference, with a CopyRecord under the same id:
//
//   sent ──> offered ──> writing ──> written       The sender copies.
//               └──────> reading                   The reader does.
//                           └──> refused ──> staged    It could not, and gets the data in a slot.
//
// The reader offers its target, and whichever end comes to it first makes the copy. So both copy
// while several messages are in flight, and an end that has other work leaves the copies to the one
// that has none.
class SingleCopies : NonMovable {
 public:
  SingleCopies(ShmLane& lane, SlotPool& pool, References& references, std::uint64_t peer_address)
      : lane_(&lane), pool_(&pool), references_(&references), peer_address_(peer_address) {}
  ~SingleCopies();

  // The sender's side. It stops sending such messages once the reader has refused one.
  bool is_refused() const { return is_refused_; }
  void begin(Outbox& outbox, std::uint32_t id, Bytes payload);
  // Makes one copy at most, stages what is refused, and frees the slots of that once it is read.
  void serve(Outbox& outbox, const SlotAccount& reader);

  // The reader's side: see ZeroCopyLink.
  bool fetch(const Outbox& inbox, PeerMemory& sender, const Message& message, std::byte* target);
  bool withdraw(const Outbox& inbox, const Message& message);

 private:
  struct Sent {
    Bytes payload;
    std::uint32_t slot = SlotPool::kNone;  // If it has been staged.
    bool has_tried_to_write = false;
  };

  bool write(CopyRecord& record, Sent& sent);
  void stage(CopyRecord& record, Sent& sent, const SlotAccount& reader);
  void end(std::uint32_t id);

  ShmLane* lane_;
  SlotPool* pool_;
  References* references_;
  std::uint64_t peer_address_;
  std::uint64_t open_ = 0;  // A bit for each id.
  bool is_refused_ = false;
  std::array<Sent, kMaxReferences> sent_{};
};

}  // namespace sharp::shm
