#pragma once

#include <cstddef>
#include <memory>

#include "base/bytes.hpp"

namespace sharp::verbs {

// Whole pages that a child process does not inherit. On kernels before 5.12, a parent that wrote to
// a pinned page after fork would get a copy of it, and leave the device the original.
class DevicePages {
 public:
  // Throws Error.
  explicit DevicePages(std::size_t size);
  MutableBytes bytes() const { return {pages_.get(), pages_.get_deleter().size}; }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* pages) const;
  };

  std::unique_ptr<std::byte, Unmap> pages_;
};

}  // namespace sharp::verbs
