#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/platform.hpp"
#include "lane/lane.hpp"
#include "lane/shm/doorway.hpp"
#include "lane/shm/shm_link.hpp"

namespace sharp::shm {

// Shared memory between the endpoints of one host. It has no zcopy tier, since reaching into
// another process's private memory takes a ptrace right; a receiver reduces out of the slot
// instead.
class ShmLane final : public Lane {
 public:
  // Address space, not memory. It is ample so that peers which have stopped reading, with up to
  // kCells slots each, leave enough for the others.
  static constexpr std::size_t kSegmentSize = 256 * MiB;

  // Throws Error.
  explicit ShmLane(Platform& platform, std::size_t segment_size = kSegmentSize);

  std::uint64_t address() const override { return doorway_.address(); }
  Offer offer(const Contact& peer) override;
  Link& link(const Contact& peer) override;
  void accept_offers() override;
  bool poll(MessageSink& sink) override;
  bool wants_slots_back() const override;
  void drop_departed() override;

  // For links: puts a payload in a slot, unless it is there already, and adds a reader. Returns
  // false if there is no slot to be had.
  bool publish(const ShmLink& to, Bytes payload, Payload novelty, SlotReference& reference);

 private:
  struct Peer {
    explicit Peer(ShmLane& lane) : link(lane) {}

    ShmLink link;
    std::optional<std::size_t> outbox;
    bool offered = false;
    bool linked = false;
  };

  Peer& peer_at(std::uint64_t address) { return peers_.try_emplace(address, *this).first->second; }
  std::uint32_t find_slot(const ShmLink& to, std::size_t size);
  std::size_t take_outbox();

  Segment segment_;
  SegmentHeader* header_;
  SlotPool slots_;
  Doorway doorway_;
  std::unordered_map<std::uint64_t, Peer> peers_;
  std::vector<ShmLink*> links_;  // Of the peers that are linked.
  std::vector<std::size_t> spare_outboxes_;
  SlotReference last_published_{};
  std::optional<Error> accept_failure_;  // The latest, kept to explain a link that is missing.
};

}  // namespace sharp::shm
