#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>

#include "base/bytes.hpp"
#include "base/non_movable.hpp"

namespace sharp {

struct AddressRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  static AddressRange of(Bytes bytes) {
    const auto begin = reinterpret_cast<std::uintptr_t>(bytes.data());
    return {begin, begin + bytes.size()};
  }

  std::size_t size() const { return end - begin; }
  bool contains(AddressRange other) const { return begin <= other.begin && other.end <= end; }
  bool overlaps(AddressRange other) const { return begin < other.end && other.begin < end; }
  friend bool operator==(AddressRange, AddressRange) = default;
};

// The memory that its owner has promised to keep mapped, as fi_mr_reg does. A lane may keep such
// memory registered with a device without watching for unmaps.
class StableMemory : NonMovable {
 public:
  using Listener = std::function<void(AddressRange withdrawn)>;

  class Promise : NonMovable {
   public:
    Promise(StableMemory& of, Bytes memory)
        : of_(&of), range_(of.ranges_.insert(of.ranges_.end(), AddressRange::of(memory))) {}
    ~Promise() {
      for (const Listener& listener : of_->listeners_) listener(*range_);
      of_->ranges_.erase(range_);
    }

   private:
    StableMemory* of_;
    std::list<AddressRange>::iterator range_;
  };

  class Subscription : NonMovable {
   public:
    Subscription(StableMemory& of, Listener listener)
        : of_(&of), listener_(of.listeners_.insert(of.listeners_.end(), std::move(listener))) {}
    ~Subscription() { of_->listeners_.erase(listener_); }

   private:
    StableMemory* of_;
    std::list<Listener>::iterator listener_;
  };

  // The promised range that holds `range`.
  std::optional<AddressRange> find(AddressRange range) const {
    const auto found =
        std::ranges::find_if(ranges_, [&](AddressRange r) { return r.contains(range); });
    return found == ranges_.end() ? std::nullopt : std::optional(*found);
  }

 private:
  std::list<AddressRange> ranges_;
  std::list<Listener> listeners_;
};

// A buffer to keep in a Pool: it grows to the largest size asked of it, and stays there.
class ScratchBuffer {
 public:
  MutableBytes reserve(std::size_t size, StableMemory& stable) {
    if (size > capacity_) {
      promise_.reset();
      capacity_ = 0;
      storage_ = allocate_storage(size);
      promise_.emplace(stable, Bytes(storage_.get(), size));
      capacity_ = size;
    }
    return {storage_.get(), size};
  }

 private:
  Storage storage_;
  std::size_t capacity_ = 0;
  std::optional<StableMemory::Promise> promise_;
};

}  // namespace sharp
