#include "lane/shm/slot_pool.hpp"

#include <algorithm>
#include <cerrno>

namespace sharp::shm {

SlotPool::SlotPool(Segment& segment) : segment_(&segment) {
  slots_.reserve(kMaxSlots);
  classes_.fill(kNone);
  if (const int error = grow(kClasses - 1); error != 0) {
    throw system_error("cannot allocate shared memory", error);
  }
}

std::uint32_t SlotPool::take_with_effort(std::size_t size) {
  grow(class_of(size));
  for (std::uint32_t size_class = class_of(size); size_class < kClasses; ++size_class) {
    if (classes_[size_class] != kNone) return take_from(classes_[size_class]);
  }
  return kNone;
}

int SlotPool::grow(std::uint32_t size_class) {
  // Learning which slots have come back costs a cache miss, which a batch of small ones shares.
  const std::size_t size = kSmallest << 2 * size_class;
  const std::size_t batch = std::clamp<std::size_t>(64 * KiB / size, 1, 16);
  if (slots_.size() + batch > kMaxSlots) return ENOSPC;

  std::size_t offset = 0;
  if (const int error = segment_->allocate(batch * size, offset); error != 0) return error;
  committed_[size_class] += batch * size;
  for (std::size_t i = 0; i < batch; ++i) {
    slots_.push_back({static_cast<std::uint32_t>(offset + i * size), kNone, 0, size_class});
    put_back(static_cast<std::uint32_t>(slots_.size() - 1));
  }
  return 0;
}

}  // namespace sharp::shm
