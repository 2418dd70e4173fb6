#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <utility>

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
  Segment(Platform& platform, std::size_t size)
      : platform_(&platform), file_(create_file("sharp", size)), windows_(file_, kWindowSize) {}

  const Descriptor& file() const { return file_; }

  // Commits and maps zeroed pages for good, of Windows::kLongestRange at most. Throws Error.
  Piece allocate(std::size_t size) {
    size = round_to_pages(size);
    std::byte* memory = windows_.map(used_, size);
    if (memory != nullptr) platform_->keep_on_own_node({memory, size});
    const int error =
        memory == nullptr ? ENOSPC : platform_->commit_shared_memory(file_.get(), used_, size);
    if (error != 0) throw system_error("cannot allocate shared memory", error);
    return {memory, static_cast<std::uint32_t>(std::exchange(used_, used_ + size))};
  }

 private:
  Platform* platform_;
  Descriptor file_;
  Windows windows_;
  std::size_t used_ = page_size();
};

}  // namespace sharp::shm
