#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/findings.hpp"
#include "base/non_movable.hpp"
#include "lane/stable_memory.hpp"

namespace sharp::verbs {

// The address ranges whose pages have lately been taken away. Any thread may add to it, from inside
// munmap or free, so it neither locks nor allocates. Each reader keeps its own place.
class UnmapLog : NonMovable {
 public:
  static constexpr AddressRange kEverything{0, UINTPTR_MAX};

  virtual ~UnmapLog() = default;

  // Has unmaps of this mapped range logged, up to the first. False if they cannot be.
  virtual bool watch(AddressRange /*range*/) { return true; }
  // Returns once the log covers every watched range that has been unmapped so far. It must come
  // before the read() that decides whether a registration is still good.
  virtual void catch_up() {}
  // What feeds the log, and why.
  virtual Finding describe() { return {}; }

  void add(AddressRange range) noexcept {
    const std::uint64_t number = count_++;
    Entry& entry = entries_[number % kEntries];
    entry.stamp = 0;
    entry.begin = range.begin;
    entry.end = range.end;
    entry.stamp = number + 1;
    count_.notify_all();
  }

  // The place of a reader that has seen everything.
  std::uint64_t end() const { return count_; }
  // Sleeps until there is something new since `place`.
  void wait(std::uint64_t place) const { count_.wait(place); }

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

// The log of this process. It is fed by the first of these that passes a trial:
//   1. userfaultfd, which patches nothing;
//   2. the memory hooks that Open MPI or UCX has installed, also for memory that 1 cannot watch;
//   3. UCX's hooks, loaded for the purpose, unless that would displace another library's.
// Throws Error, with the reason against each, if none does.
UnmapLog& process_unmap_log();

}  // namespace sharp::verbs
