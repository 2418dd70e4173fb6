#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/non_movable.hpp"
#include "lane/stable_memory.hpp"

namespace sharp::verbs {

// The address ranges whose pages have lately been taken away. Any thread may add to it, from inside
// munmap or free, so it neither locks nor allocates. Each reader keeps its own place.
class UnmapLog : NonMovable {
 public:
  static constexpr AddressRange kEverything{0, UINTPTR_MAX};

  virtual ~UnmapLog() = default;

  // False once it may have missed an unmap.
  virtual bool is_sound() const { return true; }

  void add(AddressRange range) noexcept {
    const std::uint64_t number = count_++;
    Entry& entry = entries_[number % kEntries];
    entry.stamp = 0;
    entry.begin = range.begin;
    entry.end = range.end;
    entry.stamp = number + 1;
  }

  // Visits what is new since `place`. An entry that is being written, or is lost, counts as
  // everything.
  template <class Visitor>
  void read(std::uint64_t& place, Visitor visit) const {
    for (const std::uint64_t count = count_; place < count; ++place) {
      const Entry& entry = entries_[place % kEntries];
      const bool was_written = entry.stamp == place + 1;
      const AddressRange range{entry.begin, entry.end};
      if (was_written && entry.stamp == place + 1) {
        visit(range);
      } else {
        visit(kEverything);
        place = count - 1;
      }
    }
  }

 private:
  static constexpr std::size_t kEntries = 1024;

  struct Entry {
    std::atomic<std::uint64_t> stamp;
    std::atomic<std::uintptr_t> begin;
    std::atomic<std::uintptr_t> end;
  };

  std::atomic<std::uint64_t> count_ = 0;
  std::array<Entry, kEntries> entries_{};
};

// The log of this process, fed by UCX's memory hooks, which the first call installs. Throws Error
// if that would displace another library's, and unless they are seen to work.
const UnmapLog& process_unmap_log();

// Has one function called with each range that is added to that log, from inside munmap or free.
using UnmapListener = void (*)(AddressRange range);
void forward_unmaps(UnmapListener listener);

}  // namespace sharp::verbs
