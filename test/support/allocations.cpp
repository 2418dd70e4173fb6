#include "support/allocations.hpp"

#include <malloc.h>

#include <atomic>
#include <cerrno>

#include "support/sanitizers.hpp"

namespace {

std::atomic<std::size_t>& counter() {
  static constinit std::atomic<std::size_t> count = 0;
  return count;
}

}  // namespace

// The names are those of the C library and the sanitizers.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {
#if SHARP_HAS_ASAN

std::size_t __sanitizer_get_current_allocated_bytes();

void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*size*/) {
  ++counter();
}

static std::size_t bytes_in_use() {
  return __sanitizer_get_current_allocated_bytes();
}

#else

void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t size) noexcept {
  ++counter();
  return __libc_malloc(size);
}

void* calloc(std::size_t count, std::size_t size) noexcept {
  ++counter();
  return __libc_calloc(count, size);
}

void* realloc(void* memory, std::size_t size) noexcept {
  ++counter();
  return __libc_realloc(memory, size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++counter();
  return __libc_memalign(alignment, size);
}

int posix_memalign(void** memory, std::size_t alignment, std::size_t size) noexcept {
  *memory = aligned_alloc(alignment, size);
  return *memory != nullptr ? 0 : ENOMEM;
}

static std::size_t bytes_in_use() {
  const struct mallinfo2 heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

#endif
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace sharp::test {

std::size_t allocations() {
  return counter();
}

std::size_t heap_in_use() {
  return bytes_in_use();
}

}  // namespace sharp::test
