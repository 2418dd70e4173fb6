#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace sharp::shm {

// A range of a file.
struct Extent {
  std::size_t offset;
  std::size_t size;

  friend bool operator==(Extent, Extent) = default;
};

// A set of free ranges, in which those that touch are merged.
class Extents {
 public:
  std::size_t total() const { return total_; }

  // Returns the extent that it has become part of. Without memory it throws std::bad_alloc, and
  // that extent is never handed out again.
  Extent add(Extent added) {
    const auto after = by_offset_.lower_bound(added.offset);
    const auto before = after == by_offset_.begin() ? by_offset_.end() : std::prev(after);
    if (after != by_offset_.end() && after->first == added.offset + added.size) {
      added.size += after->second;
      remove({after->first, after->second});
    }
    if (before != by_offset_.end() && before->first + before->second == added.offset) {
      added = {before->first, before->second + added.size};
      remove({before->first, before->second});
    }
    std::set<SizeAndOffset> entry{{added.size, added.offset}};
    by_offset_.emplace(added.offset, added.size);
    by_size_.merge(entry);
    total_ += added.size;
    return added;
  }

  // For one that add() has returned.
  void remove(Extent extent) {
    by_offset_.erase(extent.offset);
    by_size_.erase({extent.size, extent.offset});
    total_ -= extent.size;
  }

  // Removes the start of the shortest extent that is long enough, and gives its offset.
  std::optional<std::size_t> take(std::size_t size) noexcept {
    const auto best = by_size_.lower_bound({size, 0});
    if (best == by_size_.end()) return std::nullopt;
    const auto [length, offset] = *best;
    auto by_size = by_size_.extract(best);
    auto by_offset = by_offset_.extract(offset);
    if (length > size) {
      by_size.value() = {length - size, offset + size};
      by_offset.key() = offset + size;
      by_offset.mapped() = length - size;
      by_size_.insert(std::move(by_size));
      by_offset_.insert(std::move(by_offset));
    }
    total_ -= size;
    return offset;
  }

  // Removes them all, and gives their sizes by offset.
  std::map<std::size_t, std::size_t> take_all() noexcept {
    by_size_.clear();
    total_ = 0;
    return std::exchange(by_offset_, {});
  }

 private:
  using SizeAndOffset = std::pair<std::size_t, std::size_t>;

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<SizeAndOffset> by_size_;
  std::size_t total_ = 0;
};

}  // namespace sharp::shm
