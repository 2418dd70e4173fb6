#pragma once

#include <sys/mman.h>

#include <memory>

#include "base/bytes.hpp"

namespace sharp {

struct Unmap {
  std::size_t size = 0;
  void operator()(void* start) const { ::munmap(start, size); }
};

// Owns a range that mmap has returned.
using Mapping = std::unique_ptr<std::byte, Unmap>;

inline MutableBytes bytes_in(const Mapping& mapping) {
  return {mapping.get(), mapping.get_deleter().size};
}

}  // namespace sharp
