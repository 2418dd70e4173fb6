#include "lane/shm/slot_pool.hpp"

#include <algorithm>

namespace sharp::shm {

SlotPool::SlotPool(Segment& segment) : segment_(&segment) {
  slots_.reserve(kMaxSlots);
  classes_.fill(kNone);
  grow(kClasses - 1);
}

std::uint32_t SlotPool::take_with_effort(std::size_t size) {
  try {
    grow(class_of(size));
  } catch (const Error&) {  // NOLINT(*-empty-catch): the reserve keeps the lane going.
  }
  for (std::uint32_t size_class = class_of(size); size_class < kClasses; ++size_class) {
    if (classes_[size_class] != kNone) return take_from(classes_[size_class]);
  }
  return kNone;
}

void SlotPool::grow(std::uint32_t size_class) {
  // Learning which slots have come back costs a cache miss, which a batch of small ones shares.
  const std::size_t size = size_of_class(size_class);
  const std::size_t batch = std::clamp<std::size_t>(64 * KiB / size, 1, 16);
  if (slots_.size() + batch > kMaxSlots) return;

  const Segment::Piece pages = segment_->allocate(batch * size);
  committed_[size_class] += batch * size;
  for (std::size_t at = 0; at < batch * size; at += size) {
    const Segment::Piece place{pages.memory + at, static_cast<std::uint32_t>(pages.offset + at)};
    slots_.push_back({place, kNone, 0, size_class});
    put_back(static_cast<std::uint32_t>(slots_.size() - 1));
  }
}

}  // namespace sharp::shm
