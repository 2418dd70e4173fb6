#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/collective.hpp"
#include "base/status.hpp"

namespace sharp {

// In bytes, from the caller's pointer. An empty part has the offset 0.
struct Part {
  std::ptrdiff_t offset = 0;
  std::size_t size = 0;

  std::ptrdiff_t end() const { return offset + static_cast<std::ptrdiff_t>(size); }
};

// The parts of one of the caller's buffers: one for each rank, only this rank's, or none.
class PartList {
 public:
  // Keeps its memory, so that a list from a pool is filled without allocating.
  void clear() {
    parts_.clear();
    total_ = longest_ = 0;
    lowest_ = PTRDIFF_MAX;
    highest_ = PTRDIFF_MIN;
  }

  void add(Part part) {
    parts_.push_back(part.size > 0 ? part : Part{});
    if (part.size == 0) return;
    total_ += part.size;
    longest_ = std::max(longest_, part.size);
    lowest_ = std::min(lowest_, part.offset);
    highest_ = std::max(highest_, part.end());
  }

  const Part& operator[](std::size_t index) const { return parts_[index]; }
  std::size_t size() const { return parts_.size(); }
  std::size_t total() const { return total_; }
  std::size_t longest() const { return longest_; }
  // The bytes in a slice of `width` from the start of every part.
  std::size_t total_within(std::size_t width) const;

  // Whether a part of `other`, whose buffer starts `distance` after this one's, overlaps one of
  // these.
  bool overlaps(const PartList& other, std::ptrdiff_t distance) const {
    return total_ > 0 && other.total_ > 0 && distance < highest_ - other.lowest_ &&
           lowest_ - other.highest_ < distance && any_part_overlaps(other, distance);
  }

 private:
  bool any_part_overlaps(const PartList& other, std::ptrdiff_t distance) const;

  std::vector<Part> parts_;
  std::size_t total_ = 0;
  std::size_t longest_ = 0;
  std::ptrdiff_t lowest_ = PTRDIFF_MAX;
  std::ptrdiff_t highest_ = PTRDIFF_MIN;
  mutable std::vector<Part> sorted_;
};

// Where one rank's data lies in a collective that has_parts(). In place, both lists describe the
// one buffer.
struct Parts {
  // The list that has a part for each rank.
  const PartList& by_rank() const { return output.size() >= input.size() ? output : input; }

  PartList input;
  PartList output;
  bool is_in_place = false;
  // The result of a reduce_scatterv in place is made in the rank's own part, and has yet to move to
  // the start of the buffer.
  bool moves_result = false;
};

// The two ends of a part disagree on its size. `verb` is what `peer` does with it.
inline Error unequal_parts(Rank peer, const char* verb, std::size_t theirs, std::size_t ours) {
  return {Status::mismatch,
          "rank {} called it with other arguments: the count differs (it {} {} bytes, not {})",
          peer,
          verb,
          theirs,
          ours};
}

}  // namespace sharp
