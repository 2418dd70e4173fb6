#pragma once

#include <cstddef>

#include "base/descriptor.hpp"
#include "base/mapping.hpp"

// Shared-memory files. They have no name, so each goes when its last user does, however that user
// ends. They are sparse: only what has been committed takes memory.
namespace sharp::shm {

std::size_t page_size();
std::size_t round_to_pages(std::size_t size);

// These throw Error. The file is shorter if ulimit -f says so.
Descriptor create_file(const char* name, std::size_t size);
std::size_t size_of(const Descriptor& file);

// Throws Error. `protection` is that of mmap.
Mapping map_file(const Descriptor& file, std::size_t offset, std::size_t size, int protection);

}  // namespace sharp::shm
