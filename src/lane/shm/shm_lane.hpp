#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/platform.hpp"
#include "lane/lane.hpp"
#include "lane/shm/doorway.hpp"
#include "lane/shm/heap.hpp"
#include "lane/shm/shm_link.hpp"

namespace sharp::shm {

// Shared memory between the endpoints of one host. Reaching into another process's private memory
// takes a ptrace right, so a payload goes through a slot, unless it lies in the heap. A receiver
// reduces straight out of either.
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
  std::byte* allocate(std::size_t size) override { return heap_.allocate(size); }
  bool free(const void* memory) override { return heap_.free(memory); }
  void collect_loans() override;
  void cancel(Completion& completion) override;
  void find_recipients(const Completion& completion,
                       std::vector<const Link*>& links) const override;

  const Heap& heap() const { return heap_; }

  // For links: puts a payload in a slot, unless it is there already, and adds a reader. Returns
  // false if there is no slot to be had.
  bool publish(const ShmLink& to, Bytes payload, Payload novelty, SlotReference& reference);

 private:
  struct Peer {
    explicit Peer(ShmLane& lane) : link(lane, lane.segment_.mapping(), lane.slots_) {}

    ShmLink link;
    std::optional<std::size_t> outbox;
    bool offered = false;
    bool linked = false;
  };

  Peer& peer_at(std::uint64_t address) { return peers_.try_emplace(address, *this).first->second; }
  std::uint32_t find_slot(const ShmLink& to, std::size_t size);
  std::size_t take_outbox();
  void give_up_on_dead_writers();

  Segment segment_;
  SegmentHeader* header_;
  SlotPool slots_;
  Heap heap_;
  Doorway doorway_;
  std::unordered_map<std::uint64_t, Peer> peers_;
  std::vector<ShmLink*> links_;  // Of the peers that are linked.
  std::vector<std::size_t> spare_outboxes_;
  SlotReference last_published_{};
  std::optional<Error> accept_failure_;  // The latest, kept to explain a link that is missing.
};

}  // namespace sharp::shm
