#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "lane/lane.hpp"
#include "lane/stable_memory.hpp"
#include "lane/verbs/rail.hpp"
#include "lane/verbs/registration_cache.hpp"
#include "lane/verbs/unmap_log.hpp"
#include "trace/tracer.hpp"

namespace sharp::verbs {

using Rails = std::deque<Rail>;

// Finds registered memory for a transfer: the caller's own if that is safe, and otherwise a staging
// buffer. A target's registration covers exactly the bytes that one transfer writes.
class Registry : NonMovable {
 public:
  // Gives the log. If there is none, it throws the reason or gives null. It is called when first
  // needed, since a process that has no use for a monitor should not get one.
  using FindLog = std::function<UnmapLog*()>;

  Registry(const Rails& rails, StableMemory& stable, FindLog find_log, std::size_t cache_bytes,
           LaneCounters& counters, Tracer& tracer);

  // Null if the memory has to be staged.
  Lease in_place(Bytes memory, Role role);
  // Memory of the lane's own, of at least `size` bytes. It is free again when the lease goes.
  // Throws Error.
  Lease staging(std::size_t size, Role role);

  // Once this returns, no device can write to the target.
  void revoke(const Lease& target);

  // Adds the findings "registration cache" and "memlock limit". It starts the monitor.
  void describe(Findings& findings);

 private:
  Lease register_range(AddressRange range, Role role);
  bool find_log();
  bool watch(AddressRange range);
  void forget_unmapped();

  const Rails* rails_;
  const StableMemory* stable_;
  FindLog find_log_;
  LaneCounters* counters_;
  Tracer* tracer_;

  UnmapLog* log_ = nullptr;
  std::string why_no_log_ = "there is no memory monitor";
  std::uint64_t log_place_ = 0;
  std::uint64_t forks_ = 0;
  RegistrationCache cache_;
  std::vector<Lease> staging_;
  StableMemory::Subscription subscription_;
};

}  // namespace sharp::verbs
