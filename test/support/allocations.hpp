#pragma once

#include <cstddef>

namespace sharp::test {

// Calls to the allocator so far, by any code in the process.
std::size_t allocations();
// Bytes on the heap now.
std::size_t heap_in_use();

}  // namespace sharp::test
