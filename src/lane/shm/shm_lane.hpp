#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/platform.hpp"
#include "lane/lane.hpp"
#include "lane/shm/descriptor_socket.hpp"
#include "lane/shm/heap.hpp"
#include "lane/shm/shm_link.hpp"
#include "lane/shm/slot_writer.hpp"
#include "lane/shm/spare_descriptors.hpp"

namespace sharp::shm {

// Shared memory between the endpoints of one host. A payload goes through a slot, unless it lies in
// the heap, and a receiver reduces straight out of either. Where the system allows it, the kernel
// copies long payloads instead.
//
// Memory, mappings and system calls follow the peers that are used, and not those that are linked.
class ShmLane final : public Lane, public SharedMemory {
 public:
  // The size of the file, and neither memory nor address space. It is ample so that peers which
  // have stopped reading, with up to kCells slots each, leave enough for the others.
  static constexpr std::size_t kSegmentSize = 256 * MiB;

  // Throws Error.
  explicit ShmLane(Platform& platform, std::size_t segment_size = kSegmentSize,
                   const CopyOptions& copying = {});

  // Whether the lane with this address maps its peers' heaps.
  static bool maps_heaps(std::uint64_t address) { return (address & kMapsHeaps) != 0; }

  std::uint64_t address() const override { return socket_.address(); }
  Connect connect(const Contact& peer) override;
  Link& link(const Contact& peer) override;
  void describe(Findings& findings) override;
  void accept_connections() override;
  void release_unused() override { window_budget_.give_back(); }
  bool poll(MessageSink& sink) override;
  void drop_departed() override;
  SharedMemory* shared_memory() override { return this; }
  bool wants_slots_back() const override;
  std::byte* allocate(std::size_t size, Contents contents) override {
    return heap_.allocate(size, contents);
  }
  bool free(const void* memory) override { return heap_.free(memory); }
  void collect_references() override;
  bool has_single_copy() const override { return cross_memory_.is_on(); }
  void cancel(Completion& completion) override;
  void find_recipients(const Completion& completion,
                       std::vector<const Link*>& links) const override;

  // The rest is for links.
  const Heap& heap() const { return heap_; }
  SlotWriter& writer_for(std::size_t size) {
    return size <= 16 * KiB ? short_writer_ : long_writer_;
  }
  CrossMemory& cross_memory() { return cross_memory_; }
  WindowBudget& window_budget() { return window_budget_; }
  // These three throw Error.
  Segment::Piece take_outbox();
  DescriptorSocket::Delivery pass_descriptors(std::uint64_t to, Segment::Piece outbox);
  void accept_handshakes();
  void start_polling(ShmLink& link) {
    lending_.reserve(std::max(connected_.capacity(), connected_.size() + 1));
    connected_.push_back(&link);
  }
  void start_collecting(ShmLink& link) { lending_.push_back(&link); }
  // Puts a payload in a slot, unless it is there already, and adds a reader. Returns false if there
  // is no slot to be had.
  bool publish(const SlotAccount& reader, Bytes payload, SendHint hint, SlotReference& reference);

 private:
  static constexpr std::uint64_t kMapsHeaps = 2;

  struct Peer {
    Peer(ShmLane& lane, std::uint64_t address) : link(lane, lane.slots_, address) {}

    ShmLink link;
    bool is_linked = false;  // Some join has found that it can be reached.
  };

  Peer& peer_at(std::uint64_t address) {
    return peers_.try_emplace(address, *this, address).first->second;
  }
  std::uint32_t find_slot(const SlotAccount& reader, std::size_t size);

  Platform* platform_;
  Segment segment_;
  SlotPool slots_;
  SlotWriter short_writer_;
  SlotWriter long_writer_;
  Heap heap_;
  WindowBudget window_budget_;
  DescriptorSocket socket_;
  CrossMemory cross_memory_;
  SpareDescriptors spare_descriptors_;
  std::unordered_map<std::uint64_t, Peer> peers_;
  std::vector<ShmLink*> connected_;  // The links that have been used.
  std::vector<ShmLink*> lending_;    // Those of them that may have references out.
  std::vector<Segment::Piece> spare_outboxes_;
  SlotReference last_published_{};
  std::optional<Time> handshakes_blocked_since_;
  bool is_starved_ = false;
};

}  // namespace sharp::shm
