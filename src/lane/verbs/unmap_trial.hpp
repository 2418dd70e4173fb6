#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

#include "base/mapping.hpp"
#include "lane/verbs/unmap_log.hpp"

namespace sharp::verbs {

// Whether `monitor` has `memory` added to `log` when `release` takes its pages away.
template <class Monitor, class Release>
bool logs_release(Monitor& monitor, const UnmapLog& log, Bytes memory, Release release) {
  const AddressRange middle = AddressRange::of(memory.subspan(memory.size() / 2, 1));
  const bool is_watched = monitor.watch(middle);
  std::uint64_t place = log.end();
  release();
  monitor.catch_up();
  bool seen = false;
  log.read(place, [&](AddressRange range) { seen |= range.contains(middle); });
  return is_watched && seen;
}

// The name of a call that takes pages away unseen by `monitor`, or null if it sees them all.
template <class Monitor>
const char* find_unseen_call(Monitor& monitor, const UnmapLog& log) {
  constexpr std::size_t kSize = 64 * KiB;  // The largest base page.
  constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;
  // Read-only, so that the kernel does not merge it with a mapping of the program's.
  void* const start = ::mmap(nullptr, kSize, PROT_READ, kAnonymous, -1, 0);
  if (start == MAP_FAILED) return "mmap";
  Mapping pages(static_cast<std::byte*>(start), Unmap{kSize});
  const auto sees = [&](auto release) {
    return logs_release(monitor, log, bytes_in(pages), release);
  };
  // After mlockall, madvise refuses to take pages, and there is nothing to see.
  bool is_locked = false;
  if (!sees([&] { is_locked = ::madvise(start, kSize, MADV_DONTNEED) != 0; }) && !is_locked) {
    return "madvise";
  }
  if (!sees([&] { return ::mmap(start, kSize, PROT_READ, kAnonymous | MAP_FIXED, -1, 0); })) {
    return "mmap";
  }
  return sees([&] { pages.reset(); }) ? nullptr : "munmap";
}

}  // namespace sharp::verbs
