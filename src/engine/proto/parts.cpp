#include "engine/proto/parts.hpp"

#include <algorithm>
#include <iterator>

namespace sharp {

std::size_t PartList::total_within(std::size_t width) const {
  std::size_t total = 0;
  for (const Part& part : parts_) total += std::min(part.size, width);
  return total;
}

// Parts that are written do not overlap each other, so sorting by offset sorts their ends too.
bool PartList::any_part_overlaps(const PartList& other, std::ptrdiff_t distance) const {
  sorted_.clear();
  std::ranges::copy_if(parts_, std::back_inserter(sorted_),
                       [](const Part& part) { return part.size > 0; });
  std::ranges::sort(sorted_, {}, &Part::offset);
  return std::ranges::any_of(other.parts_, [&](const Part& part) {
    const auto next = std::ranges::upper_bound(sorted_, part.offset + distance, {}, &Part::end);
    return part.size > 0 && next != sorted_.end() && next->offset < part.end() + distance;
  });
}

}  // namespace sharp
