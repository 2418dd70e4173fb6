#include "lane/shm/heap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <tuple>

namespace sharp::shm {
namespace {

// Each new arena doubles what is mapped, within these bounds. A longer buffer has its own.
constexpr std::size_t kSmallestArena = 4 * MiB;
constexpr std::size_t kLargestArena = 64 * MiB;

// An arena is followed by a page that is not used, so that no extent reaches from one to the next.
std::size_t with_gap(std::size_t arena_size) {
  return arena_size + page_size();
}

}  // namespace

Heap::Heap(Platform& platform) : platform_(&platform) {
  try {
    file_ = create_file("sharp-heap", kSize + 2 * page_size());
    unmapped_.add({page_size(), size_of(file_) - page_size()});  // Windows has the first page.
  } catch (const Error& error) {
    platform.inform(fmt::format("there will be no shared buffers: {}", error.what()));
  }
}

Heap::~Heap() {
  try {
    cache_last_freed();
    release_cache();
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): they stay until the process ends.
  }
  for (auto& [offset, arena] : arenas_) std::ignore = arena.release();  // These still have buffers.
}

std::byte* Heap::allocate(std::size_t size, Contents contents) {
  size = round_to_pages(std::clamp<std::size_t>(size, 1, kSize + 1));
  if (last_freed_.empty() || last_freed_.mapped().size != size) {
    return allocate_afresh(size, contents);
  }
  std::byte* memory = address_of(last_freed_.mapped().offset);
  buffers_.insert(std::exchange(last_freed_, {}));
  if (contents == Contents::zeros) std::memset(memory, 0, size);
  return memory;
}

std::byte* Heap::allocate_afresh(std::size_t size, Contents contents) {
  cache_last_freed();
  // The entry is made first, so that nothing can fail once the memory has been taken.
  Buffers::node_type entry = Buffers{{nullptr, {}}}.extract(nullptr);
  const std::optional<std::size_t> cached = cached_.take(size);
  entry.mapped() = {cached ? *cached : commit(size), size};
  std::byte* memory = address_of(entry.mapped().offset);
  entry.key() = memory;
  buffers_.insert(std::move(entry));
  if (cached && contents == Contents::zeros) std::memset(memory, 0, size);
  return memory;
}

std::size_t Heap::commit(std::size_t size) {
  std::optional<std::size_t> offset = holes_.take(size);
  if (!offset && size > unmapped_.total()) release_cache();  // Which may empty some arenas.
  while (!offset) {
    offset = holes_.take(size);
    if (!offset) add_arena(size);
  }
  if (const int error = platform_->commit_shared_memory(file_.get(), *offset, size); error != 0) {
    release({*offset, size});
    throw system_error("cannot allocate a shared buffer", error);
  }
  return *offset;
}

void Heap::add_arena(std::size_t least) {
  for (const std::size_t size :
       {std::max(least, std::clamp(mapped_, kSmallestArena, kLargestArena)), least}) {
    const std::optional<std::size_t> offset = unmapped_.take(with_gap(size));
    if (!offset) continue;
    try {
      arenas_.emplace(*offset, map_file(file_, *offset, size, PROT_READ | PROT_WRITE));
    } catch (const Error&) {
      unmapped_.add({*offset, with_gap(size)});
      throw;
    }
    mapped_ += size;
    holes_.add({*offset, size});
    return;
  }
  throw Error(Status::no_memory,
              "there is no room for {} more bytes of shared buffers, of {} in all", least,
              file_ ? size_of(file_) : 0);
}

bool Heap::free(const void* memory) {
  const auto found = buffers_.find(static_cast<const std::byte*>(memory));
  if (found == buffers_.end()) return false;
  const Extent pages = found->second;
  cache_last_freed();
  if (pages.size > kMostCached) {
    buffers_.erase(found);
    release(pages);
    return true;
  }
  if (cached_.total() + pages.size > kMostCached) release_cache();
  last_freed_ = buffers_.extract(found);
  return true;
}

void Heap::cache_last_freed() {
  if (!last_freed_.empty()) cached_.add(std::exchange(last_freed_, {}).mapped());
}

void Heap::release_cache() {
  for (const auto& [offset, size] : cached_.take_all()) release({offset, size});
}

void Heap::release(Extent pages) {
  std::byte* memory = address_of(pages.offset);
  ::munlock(memory, pages.size);  // The application may have locked them.
  if (::madvise(memory, pages.size, MADV_REMOVE) == 0) {
    add_hole(pages);
  } else {
    cached_.add(pages);
  }
}

void Heap::add_hole(Extent pages) {
  const Extent hole = holes_.add(pages);
  const auto arena = arenas_.find(hole.offset);
  if (arena == arenas_.end() || bytes_in(arena->second).size() != hole.size) return;
  holes_.remove(hole);
  arenas_.erase(arena);
  mapped_ -= hole.size;
  unmapped_.add({hole.offset, with_gap(hole.size)});
}

std::byte* Heap::address_of(std::size_t offset) const {
  const auto& [start, arena] = *std::prev(arenas_.upper_bound(offset));
  return arena.get() + (offset - start);
}

std::optional<std::uint64_t> Heap::find(Bytes bytes) const {
  const auto after = buffers_.upper_bound(bytes.data());
  if (after == buffers_.begin()) return std::nullopt;
  const auto& [start, pages] = *std::prev(after);
  const std::uintptr_t distance =
      reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(start);
  if (distance > pages.size || bytes.size() > pages.size - distance) return std::nullopt;
  return pages.offset + distance;
}

}  // namespace sharp::shm
