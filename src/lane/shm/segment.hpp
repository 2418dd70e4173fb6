#pragma once

#include <cstddef>
#include <cstdint>

#include "base/platform.hpp"
#include "lane/shm/windows.hpp"

namespace sharp::shm {

// The shared memory in which an endpoint writes its messages.
class Segment {
 public:
  static constexpr std::size_t kWindowSize = 1 * MiB;

  struct Piece {
    std::byte* memory;
    std::uint32_t offset;  // In the file.
  };

  // Throws Error.
  Segment(Platform& platform, std::size_t size);

  const Descriptor& file() const { return file_; }

  // Commits and maps zeroed pages for good, of Windows::kLongestRange at most. Throws Error.
  Piece allocate(std::size_t size);

 private:
  Platform* platform_;
  Descriptor file_;
  Windows windows_;
  std::size_t used_ = page_size();
};

}  // namespace sharp::shm
