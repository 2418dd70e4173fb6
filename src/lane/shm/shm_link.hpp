#pragma once

#include <array>
#include <cstdint>

#include "lane/lane.hpp"
#include "lane/shm/layout.hpp"
#include "lane/shm/segment.hpp"
#include "lane/shm/slot_pool.hpp"

namespace sharp::shm {

class ShmLane;

// A ring of cells in each direction, and the account of slots lent each way.
class ShmLink final : public Link, public Lender {
 public:
  explicit ShmLink(ShmLane& lane) : Link(LaneKind::shm), lane_(&lane) {}

  // The link works once it has both halves.
  void set_outbox(Outbox& outbox) { out_ = &outbox; }
  // Throws Error.
  void set_inbox(Mapping segment, std::size_t outbox_offset);
  bool has_inbox() const { return in_ != nullptr; }

  Status send(const Header& header, Bytes payload, Payload novelty,
              Completion& completion) override;
  bool receive(Message& message) override;
  void take_back(const Message& message) noexcept override;

  // Gives the pool the slots that the peer has finished with.
  void collect_slots(SlotPool& pool);
  // And all of them, from a peer that is gone.
  void reclaim_slots(SlotPool& pool);
  bool has_slots_out() const { return slots_out_ > 0; }
  bool peer_is_starved() const;

 private:
  void hand_back(SlotPool& pool, std::uint32_t word, std::uint64_t slots);

  ShmLane* lane_;
  Outbox* out_ = nullptr;
  const Outbox* in_ = nullptr;
  Mapping peer_segment_;

  std::uint32_t cells_written_ = 0;
  std::uint32_t cells_allowed_ = kCells;  // As of the last look at the peer's count.
  std::uint32_t cells_read_ = 0;

  std::uint32_t slots_out_ = 0;
  // A bit for each slot. `lent_` marks those that the peer has; `flips_` is its `slots_returned`
  // as far as that has been accounted for.
  std::array<std::uint64_t, kSlotWords> lent_{};
  std::array<std::uint64_t, kSlotWords> flips_{};
};

}  // namespace sharp::shm
