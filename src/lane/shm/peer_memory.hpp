#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/non_movable.hpp"
#include "lane/shm/heap.hpp"
#include "lane/shm/layout.hpp"
#include "lane/shm/windows.hpp"

namespace sharp::shm {

class PeerMemory;

// Bounds the address space that one lane takes for its peers' windows.
class WindowBudget : NonMovable {
 public:
  // Beyond these, a peer's windows are unmapped as soon as no message lies in them. A process that
  // has shared buffers and no limit on its address space has no such bound.
  static constexpr std::size_t kUnderLimit = 256 * MiB;
  static constexpr std::size_t kWithoutLimit = 768 * MiB;

  explicit WindowBudget(const Heap& own_heap);

  // Whether ulimit -v is set.
  bool has_limit() const { return has_limit_; }

  // Calls `map`, and once more if that finds no room and some can be made. Throws Error.
  template <class Map>
  auto with_room(Map map) {
    keep_headroom();
    try {
      return map();
    } catch (const Error& error) {
      if (error.status() != Status::no_memory) throw;
      give_back();
      return map();
    }
  }

  // Unmaps all that is not in use.
  void give_back();
  // The same if the next mapping would take the last of the address space, which malloc needs too.
  void keep_headroom();

 private:
  friend PeerMemory;

  bool is_exceeded() const {
    return has_limit_ ? mapped_ > kUnderLimit : mapped_ > kWithoutLimit && own_heap_->is_unused();
  }

  const Heap* own_heap_;
  bool has_limit_;
  // Under a limit, room for some windows, in case the program goes on to take all the rest.
  Mapping reserve_;
  std::vector<PeerMemory*> peers_;
  std::size_t mapped_ = 0;
};

// What an endpoint has mapped of one peer's segment and heap.
class PeerMemory : NonMovable {
 public:
  explicit PeerMemory(WindowBudget& budget);
  ~PeerMemory();

  // Maps the outbox in which the peer writes to this endpoint. `heap` may be empty. Throws Error.
  const Outbox& open(const Descriptor& segment, const Descriptor& heap, std::size_t outbox);

  // Null unless it is mapped already. It may be unmapped by any call of the others.
  std::byte* find_in_segment(std::size_t offset, std::size_t size) const {
    return segment_.find(offset, size);
  }
  // The same, but null only if there is no such range. They throw Error.
  std::byte* map_in_segment(std::size_t offset, std::size_t size) {
    return map(segment_, offset, size);
  }
  std::byte* map_in_heap(std::size_t offset, std::size_t size) { return map(heap_, offset, size); }

  // Nothing is unmapped until each hold() has been followed by a release().
  void hold() { ++holds_; }
  void release() noexcept {
    if (--holds_ == 0 && budget_->is_exceeded()) unmap_unless_held();
  }
  void unmap_unless_held() noexcept;

 private:
  std::byte* map(Windows& file, std::size_t offset, std::size_t size) {
    std::byte* mapped = file.find(offset, size);
    return mapped != nullptr ? mapped : map_afresh(file, offset, size);
  }
  std::byte* map_afresh(Windows& file, std::size_t offset, std::size_t size);
  void report_size() noexcept;

  Windows segment_;
  Windows heap_;
  Mapping inbox_;
  WindowBudget* budget_;
  std::size_t reported_ = 0;  // To the budget.
  std::uint32_t holds_ = 0;
};

}  // namespace sharp::shm
