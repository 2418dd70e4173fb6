#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "lane/verbs/unmap_log.hpp"
#include "support/child.hpp"
#include "support/host_hooks.hpp"

namespace sharp::test {

// Some memory that the process's log watches, as a registration cache would have it watched.
class Watched {
 public:
  Watched(const void* start, std::size_t size)
      : range_(AddressRange::of({static_cast<const std::byte*>(start), size})) {
    expect(log_->watch(range_), "the memory cannot be watched");
    place_ = log_->end();
  }

  // Whether a cache would have dropped it.
  bool is_stale() {
    log_->catch_up();
    log_->read(place_, [&](AddressRange unmapped) { is_stale_ |= unmapped.overlaps(range_); });
    return is_stale_;
  }

 private:
  verbs::UnmapLog* log_ = &verbs::process_unmap_log();
  AddressRange range_;
  std::uint64_t place_ = 0;
  bool is_stale_ = false;
};

// Throws unless the log has `release` of a mapping of `size` bytes, and nothing of it before.
template <class Release>
void expect_logged(const std::string& call, Release release, std::size_t size = MiB) {
  auto* const pages = static_cast<std::byte*>(map_pages(size));
  std::memset(pages, 1, size);
  Watched watched(pages + size - 1000, 100);
  expect(!watched.is_stale(), "it is stale before " + call);
  release(pages, size);
  expect(watched.is_stale(), call + " is missed");
}

inline void expect_libc_unmaps_logged() {
  expect_logged("munmap", ::munmap);
  expect_logged("MADV_DONTNEED", [](void* at, auto size) { ::madvise(at, size, MADV_DONTNEED); });
  expect_logged("MAP_FIXED", [](void* at, auto size) {
    return ::mmap(at, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  });
  expect_logged("a shrinking mremap", [](void* at, auto size) { ::mremap(at, size, size / 2, 0); });
}

}  // namespace sharp::test
