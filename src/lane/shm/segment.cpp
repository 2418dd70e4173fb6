#include "lane/shm/segment.hpp"

#include <cerrno>
#include <utility>

namespace sharp::shm {

Segment::Segment(Platform& platform, std::size_t size)
    : platform_(&platform), file_(create_file("sharp", size)), windows_(file_, kWindowSize) {}

Segment::Piece Segment::allocate(std::size_t size) {
  size = round_to_pages(size);
  std::byte* memory = windows_.map(used_, size);
  const int error =
      memory == nullptr ? ENOSPC : platform_->commit_shared_memory(file_.get(), used_, size);
  if (error != 0) throw system_error("cannot allocate shared memory", error);
  return {memory, static_cast<std::uint32_t>(std::exchange(used_, used_ + size))};
}

}  // namespace sharp::shm
