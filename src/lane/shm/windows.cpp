#include "lane/shm/windows.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <tuple>

#include "base/platform.hpp"

namespace sharp::shm {

Windows::Windows(const Descriptor& file, std::size_t window_size)
    : begin_(page_size()),
      end_(size_of(file) / page_size() * page_size()),
      window_bits_(std::countr_zero(window_size)),
      first_page_(map_file(file, 0, page_size(), PROT_NONE)) {
  windows_.reserve(kUsualWindows);
  // A core dump would fill in every hole. The windows inherit this.
  ::madvise(first_page_.get(), page_size(), MADV_DONTDUMP);
}

[[gnu::noinline]] std::byte* Windows::add_window(std::size_t offset, std::size_t length) {
  if (length == 0 || !contains(offset, length)) return nullptr;
  const std::size_t index = offset >> window_bits_;
  const std::size_t start = std::max(begin_, index << window_bits_);
  const std::size_t stop = std::min(end_, ((index + 1) << window_bits_) + kLongestRange);
  windows_.resize(std::max(windows_.size(), index + 1));
  windows_[index] = {map_pages(start, stop), start};
  mapped_bytes_ += stop - start;
  return find(offset, length);
}

Mapping Windows::map_pages(std::size_t start, std::size_t stop) {
  // After mlockall, the window would be locked too, and have every hole filled in at once.
  ::munlock(first_page_.get(), begin_);
  void* extended = ::mremap(first_page_.get(), begin_, stop, MREMAP_MAYMOVE);
  if (extended == MAP_FAILED) throw system_error("cannot map shared memory", errno);
  auto* file = static_cast<std::byte*>(extended);
  std::ignore = first_page_.release();
  first_page_.reset(file);

  Mapping window(file + start, Unmap{stop - start});
  const Mapping between(start > begin_ ? file + begin_ : nullptr, Unmap{start - begin_});
  if (::mprotect(window.get(), stop - start, PROT_READ | PROT_WRITE) != 0) {
    throw system_error("cannot map shared memory", errno);
  }
  return window;
}

}  // namespace sharp::shm
