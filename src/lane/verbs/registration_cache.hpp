#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <utility>

#include "lane/stable_memory.hpp"
#include "lane/verbs/rail.hpp"
#include "trace/tracer.hpp"

namespace sharp::verbs {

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

// Registrations by address, of which the least recently used go first. Each is of memory that is
// either promised (see StableMemory) or watched for unmaps. Only the latter counts in `capacity`.
class RegistrationCache : NonMovable {
 public:
  static constexpr std::size_t kMaxEntries = 4096;

  explicit RegistrationCache(std::size_t capacity) : capacity_(capacity) {}

  std::size_t capacity() const { return capacity_; }
  bool has_watched() const { return !watched_.empty(); }

  // A source that contains the range, or a target that is exactly it. Null if there is none.
  Lease find(AddressRange range, Role role);
  // Evicts until one more entry fits, with at most `capacity` bytes of watched memory.
  void make_room(std::size_t watched_bytes);
  // Of a range that find() has just missed.
  void insert(const Lease& lease, bool is_promised);

  void erase(const Lease& lease);
  void erase_overlapping(AddressRange range);
  void clear() { erase_overlapping({0, UINTPTR_MAX}); }

 private:
  struct Entry {
    Lease lease;
    bool is_promised;
    std::uint64_t last_used;
  };
  using Entries = std::list<Entry>;  // The least recently used is first.
  using Index = std::map<std::pair<std::uintptr_t, std::uintptr_t>, Entries::iterator>;

  Index& index_of(Role role) { return role == Role::source ? sources_ : targets_; }
  Entries& list_of(const Entry& entry) { return entry.is_promised ? promised_ : watched_; }
  Index::iterator remove(Index::iterator place);

  std::size_t capacity_;
  Entries promised_;
  Entries watched_;
  std::size_t watched_bytes_ = 0;
  std::uint64_t uses_ = 0;
  Index sources_;  // None contains another, so they are also in the order of their ends.
  Index targets_;
  std::size_t longest_target_ = 0;
};

}  // namespace sharp::verbs
