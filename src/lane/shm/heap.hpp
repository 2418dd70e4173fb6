#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "base/bytes.hpp"
#include "base/platform.hpp"
#include "lane/shared_memory.hpp"
#include "lane/shm/extents.hpp"
#include "lane/shm/file.hpp"

namespace sharp::shm {

// Memory for the application that the endpoint's neighbours can reach, so that a message in it need
// not be copied. Buffers are cut from arenas, each of which is one mapping of a range of one file.
//
// Freed pages are kept for the next buffers, up to kMostCached. Beyond that they go back to the
// system through madvise, which registration caches watch for as they do munmap.
class Heap : NonMovable {
 public:
  static constexpr std::size_t kSize = 16384 * MiB;
  static constexpr std::size_t kWindowSize = 32 * MiB;  // Peers map it in windows of this size.
  static constexpr std::size_t kMostCached = 64 * MiB;

  // If it cannot be made, it has no file and gives no memory.
  explicit Heap(Platform& platform);
  ~Heap();

  const Descriptor& file() const { return file_; }

  // Aligned to a page. It outlives the heap unless it is freed. Throws Error.
  std::byte* allocate(std::size_t size, Contents contents);
  // Returns false unless allocate() gave it.
  bool free(const void* memory);

  bool is_unused() const { return arenas_.empty(); }

  // Where in the file these bytes are.
  std::optional<std::uint64_t> find(Bytes bytes) const;

 private:
  using Buffers = std::map<const std::byte*, Extent>;

  std::byte* address_of(std::size_t offset) const;
  std::byte* allocate_afresh(std::size_t size, Contents contents);
  std::size_t commit(std::size_t size);
  void add_arena(std::size_t least);
  void cache_last_freed();
  void release_cache();
  void release(Extent pages);
  void add_hole(Extent pages);

  Platform* platform_;
  Descriptor file_;
  Buffers buffers_;
  // The buffer that was freed last, which a program is likely to ask for again. It is not merged
  // with the cache until then.
  Buffers::node_type last_freed_;
  std::map<std::size_t, Mapping> arenas_;  // By offset.
  std::size_t mapped_ = 0;
  // The free parts of the file.
  Extents cached_;    // In an arena, with their pages.
  Extents holes_;     // In an arena, without pages.
  Extents unmapped_;  // In no arena.
};

}  // namespace sharp::shm
