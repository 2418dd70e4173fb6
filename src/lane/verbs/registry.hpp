#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "lane/lane.hpp"
#include "lane/stable_memory.hpp"
#include "lane/verbs/rail.hpp"
#include "lane/verbs/unmap_log.hpp"
#include "trace/tracer.hpp"

namespace sharp::verbs {

using Rails = std::deque<Rail>;

// A source can only be read, and only by the local device. A target can be written from outside.
enum class Role : bool { source, target };

// Some memory, registered on every rail.
struct Registration {
  AddressRange range;
  Role role;
  Mapping pages;  // If the memory is the lane's own.
  std::array<Owned<ibv_mr>, kMaxRails> mrs;
  Span record{};
};

// Keeps a registration alive while a transfer uses it, whatever the cache does meanwhile.
using Lease = std::shared_ptr<Registration>;

// Finds registered memory for a transfer: the caller's own if that is safe, and otherwise a staging
// buffer. A target's registration covers exactly the bytes that one transfer writes.
class Registry : NonMovable {
 public:
  // Gives the log, or null if there is none. It is called when first needed, since installing
  // memory hooks is not something to do to a process that has no use for them.
  using FindLog = std::function<const UnmapLog*()>;

  Registry(const Rails& rails, StableMemory& stable, FindLog find_log, std::size_t cache_bytes,
           LaneCounters& counters, Tracer& tracer);

  // Null if the memory has to be staged.
  Lease in_place(Bytes memory, Role role);
  // Memory of the lane's own, of at least `size` bytes. It is free again when the lease goes.
  // Throws Error.
  Lease staging(std::size_t size, Role role);

  // Once this returns, no device can write to the target.
  void revoke(const Lease& target);

 private:
  static constexpr std::size_t kMaxEntries = 4096;

  struct Entry {
    Lease lease;
    bool promised;
    std::uint64_t last_used;
  };

  Lease register_range(AddressRange range, Role role);
  bool sees_unmaps();
  void forget(AddressRange range);
  void make_room(std::size_t unpromised_bytes);

  const Rails* rails_;
  const StableMemory* stable_;
  FindLog find_log_;
  std::size_t cache_bytes_;
  LaneCounters* counters_;
  Tracer* tracer_;

  const UnmapLog* log_ = nullptr;
  std::uint64_t log_place_ = 0;
  std::uint64_t forks_ = 0;
  std::vector<Entry> cache_;
  std::size_t last_hit_ = 0;
  std::uint64_t uses_ = 0;
  std::vector<Lease> staging_;
  StableMemory::Subscription subscription_;
};

}  // namespace sharp::verbs
