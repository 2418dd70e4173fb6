#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "lane/verbs/unmap_log.hpp"

namespace sharp::verbs {

// Logs the unmaps that the kernel reports through a userfaultfd, however they were made.
//
// Memory is registered for write-protection faults, and never protected, so no page fault ever
// comes here. A call that unmaps such memory sleeps until this monitor's thread has read the event.
// That thread takes no lock and allocates nothing, so the caller may hold any lock.
//
// Whole mappings are registered. To register part of one would split it, after which mremap refuses
// it, and would count against vm.max_map_count.
class UserfaultMonitor : NonMovable {
 public:
  // Neither this nor the log may be destroyed: the thread serves unmaps until the process ends.
  explicit UserfaultMonitor(UnmapLog& log);

  // Why it does not work. Empty if it does.
  const std::string& failure() const { return failure_; }

  // As in UnmapLog. It cannot watch System V segments, or files that are on a disk.
  bool watch(AddressRange range);
  void catch_up();

  // The descriptor that a forked child inherits acts on the parent's memory.
  void close_in_child() { descriptor_ = Descriptor(); }

 private:
  void start();
  void serve() noexcept;
  void wait_for_unmaps_in_progress();
  bool is_watched(AddressRange range);
  void forget(AddressRange range);
  bool is_known_unwatchable(AddressRange range);
  bool register_mapping(AddressRange mapping) const;

  UnmapLog* log_;
  Descriptor descriptor_;
  std::string failure_;
  // Odd while the thread may hold events that it has read and not yet logged.
  std::atomic<std::uint32_t> phase_ = 0;

  // These two spare reading /proc/self/maps again.
  std::map<std::uintptr_t, std::uintptr_t> watched_;  // From start to end. They do not overlap.
  std::vector<AddressRange> unwatchable_;             // The latest few mappings of files.
  std::uint64_t log_place_ = 0;                       // What `watched_` takes account of.
};

}  // namespace sharp::verbs
