#include "lane/verbs/device_pages.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "base/platform.hpp"

namespace sharp::verbs {

DevicePages::DevicePages(std::size_t size) : pages_(nullptr, Unmap{size}) {
  void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw system_error("cannot allocate buffers for RDMA", errno);
  pages_.reset(static_cast<std::byte*>(pages));
  ::madvise(pages, size, MADV_DONTFORK);
}

void DevicePages::Unmap::operator()(std::byte* pages) const {
  ::munmap(pages, size);
}

}  // namespace sharp::verbs
