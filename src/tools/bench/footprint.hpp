#pragma once

#include <cstddef>

namespace sharp::tools {

// What this process holds: its private pages, its page tables, and the shared memory that sharp has
// committed for it. The heap is trimmed first.
std::size_t memory_in_use();

// In bytes, as ulimit -v counts it.
std::size_t address_space_in_use();

// The part of the heap that is allocated, whether or not it has been touched.
std::size_t heap_allocated();

}  // namespace sharp::tools
