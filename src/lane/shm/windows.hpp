#pragma once

#include <cstddef>
#include <vector>

#include "base/bytes.hpp"
#include "lane/shm/file.hpp"

namespace sharp::shm {

// A shared-memory file that is mapped one window at a time, as its parts are first used. A window
// never moves while it is mapped, and overlaps the next by kLongestRange, so that any range lies
// whole in one.
//
// No descriptor is kept, since one for each peer would exhaust ulimit -n on a large host. Only the
// file's first page stays mapped, and holds no data. A window is made by extending that mapping
// with mremap, and unmapping what lies between the two.
class Windows {
 public:
  static constexpr std::size_t kLongestRange = 256 * KiB;

  // Of no file.
  Windows() = default;
  // `window_size` is a power of two. Throws Error.
  Windows(const Descriptor& file, std::size_t window_size);

  // Whether the range lies in the part of the file that can hold data.
  bool contains(std::size_t offset, std::size_t length) const {
    return offset >= begin_ && offset <= end_ && length <= end_ - offset;
  }

  // Null unless the range is mapped already.
  std::byte* find(std::size_t offset, std::size_t length) const {
    const std::size_t index = offset >> window_bits_;
    if (index >= windows_.size() || !contains(offset, length)) return nullptr;
    const Window& window = windows_[index];
    return window.mapping ? window.mapping.get() + (offset - window.offset) : nullptr;
  }

  // Null unless the file contains the range. Throws Error.
  std::byte* map(std::size_t offset, std::size_t length) {
    std::byte* mapped = find(offset, length);
    return mapped != nullptr ? mapped : add_window(offset, length);
  }

  // Maps whole pages that the file contains, apart from the windows. Throws Error.
  Mapping map_pages(std::size_t start, std::size_t stop);

  // Of the windows.
  std::size_t mapped_bytes() const { return mapped_bytes_; }
  // They can be mapped again.
  void unmap_all() {
    windows_.clear();
    mapped_bytes_ = 0;
  }

 private:
  // More than a pool of slots within its budget has, so that its growth allocates nothing here.
  static constexpr std::size_t kUsualWindows = 16;

  struct Window {
    Mapping mapping;
    std::size_t offset = 0;
  };

  std::byte* add_window(std::size_t offset, std::size_t length);

  std::vector<Window> windows_;
  std::size_t mapped_bytes_ = 0;
  std::size_t begin_ = 1;
  std::size_t end_ = 0;
  int window_bits_ = 0;
  Mapping first_page_;
};

}  // namespace sharp::shm
