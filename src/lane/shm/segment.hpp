#pragma once

#include <cstddef>
#include <memory>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/platform.hpp"

namespace sharp::shm {

std::size_t page_size();
// These throw Error. The file is sparse and has no name, and is shorter if ulimit -f says so.
Descriptor create_file(const char* name, std::size_t size);
std::size_t size_of(const Descriptor& file);

// A whole shared-memory file, mapped.
class Mapping {
 public:
  Mapping() = default;
  // Throws Error.
  explicit Mapping(const Descriptor& file);

  std::byte* data() const { return base_.get(); }
  std::size_t size() const { return base_.get_deleter().size; }
  bool contains(std::size_t offset, std::size_t length) const {
    return offset <= size() && length <= size() - offset;
  }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* base) const;
  };

  std::unique_ptr<std::byte, Unmap> base_{nullptr, Unmap{0}};
};

// This endpoint's shared memory. The file has no name, so it goes when its last user does, however
// that user ends. It is sparse: only what has been allocated takes memory.
class Segment {
 public:
  // Throws Error.
  Segment(Platform& platform, std::size_t size);

  const Descriptor& file() const { return file_; }
  const Mapping& mapping() const { return mapping_; }
  std::byte* at(std::size_t offset) const { return mapping_.data() + offset; }

  // Commits zeroed pages for good, and gives their offset. Returns 0 or an errno value.
  int allocate(std::size_t size, std::size_t& offset);
  // The same, throwing Error.
  std::size_t allocate(std::size_t size);

 private:
  Platform* platform_;
  Descriptor file_;
  Mapping mapping_;
  std::size_t used_ = 0;
};

}  // namespace sharp::shm
