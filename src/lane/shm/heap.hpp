#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/platform.hpp"

namespace sharp::shm {

// Memory for the application that the endpoint's neighbours can reach, so that a message in it need
// not be copied. They map the whole of one sparse file. Here each block is a mapping of its own, so
// that whoever watches for unmaps, as registration caches do, sees it go.
class Heap : Pinned {
 public:
  static constexpr std::size_t kSize = 16384 * MiB;

  // If it cannot be made, it has no file and gives no memory.
  explicit Heap(Platform& platform);

  const Descriptor& file() const { return file_; }

  // Zeroed, and aligned to a page. It outlives the heap unless it is freed. Throws Error.
  std::byte* allocate(std::size_t size);
  // Returns false unless allocate() gave it.
  bool free(const void* memory);

  // Where in the file these bytes are.
  std::optional<std::uint64_t> find(Bytes bytes) const;

 private:
  struct Block {
    std::size_t offset;
    std::size_t size;
  };

  Platform* platform_;
  Descriptor file_;
  std::map<std::uintptr_t, Block> by_address_;
  std::map<std::size_t, std::size_t> gaps_;  // Sizes by offset. No two touch.
};

}  // namespace sharp::shm
