#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lane/shm/layout.hpp"
#include "lane/shm/segment.hpp"

namespace sharp::shm {

// The slots in which an endpoint publishes payloads, to any number of readers each. Sizes go up in
// powers of four, and each size grows as it is needed.
class SlotPool {
 public:
  static constexpr std::size_t kLargest = 256 * KiB;
  static constexpr std::uint32_t kNone = UINT32_MAX;
  static constexpr std::size_t kClasses = 6;
  static constexpr std::size_t kMostKeepable = 8;  // Of each class.

  static std::uint32_t class_of(std::size_t size) {
    return (static_cast<std::uint32_t>(std::bit_width((size - 1) / kSmallest)) + 1) / 2;
  }

  // Commits one slot of the largest size, so that sending can go on, if slowly, when the system
  // has no more memory to give. Throws Error.
  explicit SlotPool(Segment& segment);

  // A free slot of the size class that fits, or kNone.
  std::uint32_t take(std::size_t size) { return take_from(classes_[class_of(size)]); }
  // The one that take() would give.
  std::uint32_t next_free(std::size_t size) const { return classes_[class_of(size)]; }
  // Whether that class has less than what keeps any pipeline full. Beyond that, slots would only
  // hold messages for readers that are late.
  bool is_within_budget(std::size_t size) const {
    return committed_[class_of(size)] < (size > 16 * KiB ? 3 * MiB : MiB / 2);
  }
  // Makes new slots, or failing that takes a larger one.
  std::uint32_t take_with_effort(std::size_t size);

  Segment::Piece place_of(std::uint32_t slot) const { return slots_[slot].place; }
  // For a number from a peer. Null unless there is such a slot, of that size at least.
  const std::byte* find(std::uint32_t slot, std::size_t size) const {
    const bool fits = slot < count() && size <= size_of_class(slots_[slot].size_class);
    return fits ? slots_[slot].place.memory : nullptr;
  }
  std::size_t count() const { return slots_.size(); }

  // A reader may hold such a slot for ever, so they are few, and the reserve is never one.
  bool make_keepable(std::uint32_t slot) {
    const std::uint32_t size_class = slots_[slot].size_class;
    const std::size_t most = size_class == kClasses - 1 ? kMostKeepable / 2 : kMostKeepable;
    if (slot == kReserve || keepable_[size_class] == most) return false;
    ++keepable_[size_class];
    return slots_[slot].is_keepable = true;
  }
  bool is_keepable(std::uint32_t slot) const { return slots_[slot].is_keepable; }

  void add_reader(std::uint32_t slot) { ++slots_[slot].readers; }
  void drop_reader(std::uint32_t slot) {
    if (--slots_[slot].readers == 0) put_back(slot);
  }

 private:
  static constexpr std::size_t kSmallest = 256;
  static constexpr std::uint32_t kReserve = 0;
  static_assert(kSmallest << 2 * (kClasses - 1) == kLargest);

  struct Slot {
    Segment::Piece place;
    std::uint32_t next_free;
    std::uint32_t readers;
    std::uint32_t size_class;
    bool is_keepable = false;
  };

  static constexpr std::size_t size_of_class(std::uint32_t size_class) {
    return kSmallest << 2 * size_class;
  }

  std::uint32_t take_from(std::uint32_t& first_free) {
    const std::uint32_t slot = first_free;
    if (slot != kNone) first_free = slots_[slot].next_free;
    return slot;
  }

  void put_back(std::uint32_t slot) {
    if (std::exchange(slots_[slot].is_keepable, false)) --keepable_[slots_[slot].size_class];
    std::uint32_t& first_free = classes_[slots_[slot].size_class];
    slots_[slot].next_free = first_free;
    first_free = slot;
  }

  // Throws Error.
  void grow(std::uint32_t size_class);

  Segment* segment_;
  std::vector<Slot> slots_;
  std::array<std::uint32_t, kClasses> classes_{};  // The first free slot of each.
  std::array<std::size_t, kClasses> committed_{};  // Bytes.
  std::array<std::size_t, kClasses> keepable_{};
};

}  // namespace sharp::shm
