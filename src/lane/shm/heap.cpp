#include "lane/shm/heap.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "lane/shm/segment.hpp"

namespace sharp::shm {

Heap::Heap(Platform& platform) : platform_(&platform) {
  try {
    file_ = create_file("sharp-heap", kSize);
    gaps_[0] = size_of(file_) / page_size() * page_size();
  } catch (const Error& error) {
    platform.inform(fmt::format("there will be no shared buffers: {}", error.what()));
  }
}

std::byte* Heap::allocate(std::size_t size) {
  size =
      (std::clamp<std::size_t>(size, 1, kSize + 1) + page_size() - 1) / page_size() * page_size();
  const auto gap = std::ranges::find_if(gaps_, [&](const auto& g) { return g.second >= size; });
  if (gap == gaps_.end()) {
    throw Error(Status::no_memory,
                "there is no room for {} more bytes of shared buffers, of {} in all", size,
                file_ ? size_of(file_) : 0);
  }
  std::map<std::uintptr_t, Block> added{{0, {gap->first, size}}};  // Nothing throws after this.
  const auto offset = static_cast<off_t>(gap->first);

  void* memory = MAP_FAILED;
  int error = platform_->commit_shared_memory(file_.get(), gap->first, size);
  if (error == 0) {
    memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), offset);
    error = errno;
  }
  if (memory == MAP_FAILED) {
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                static_cast<off_t>(size));
    throw system_error("cannot allocate a shared buffer", error);
  }

  auto block = added.extract(added.begin());
  block.key() = reinterpret_cast<std::uintptr_t>(memory);
  by_address_.insert(std::move(block));
  if (auto rest = gaps_.extract(gap); rest.mapped() > size) {
    rest.key() += size;
    rest.mapped() -= size;
    gaps_.insert(std::move(rest));
  }
  return static_cast<std::byte*>(memory);
}

bool Heap::free(const void* memory) {
  const auto found = by_address_.find(reinterpret_cast<std::uintptr_t>(memory));
  if (found == by_address_.end()) return false;
  const auto [offset, size] = found->second;
  auto gap = gaps_.emplace(offset, size).first;
  ::munmap(reinterpret_cast<void*>(found->first), size);
  ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(size));
  by_address_.erase(found);

  if (gap != gaps_.begin() && std::prev(gap)->first + std::prev(gap)->second == offset) --gap;
  for (auto next = std::next(gap);
       next != gaps_.end() && gap->first + gap->second == next->first;) {
    gap->second += next->second;
    next = gaps_.erase(next);
  }
  return true;
}

std::optional<std::uint64_t> Heap::find(Bytes bytes) const {
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  auto after = by_address_.upper_bound(address);
  if (after == by_address_.begin()) return std::nullopt;
  const auto& [start, block] = *--after;
  if (address - start > block.size || bytes.size() > block.size - (address - start)) {
    return std::nullopt;
  }
  return block.offset + (address - start);
}

}  // namespace sharp::shm
