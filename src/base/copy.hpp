#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/bytes.hpp"
#include "base/copy_method.hpp"

// Copies of the application's data.
namespace sharp {

#ifdef __x86_64__
// Of two cache lines, which are loaded before any is stored.
[[gnu::always_inline, gnu::target("avx2")]] inline void copy_batch(std::byte* to,
                                                                   const std::byte* from) {
  using Vector [[gnu::vector_size(32)]] = char;
  Vector a;
  Vector b;
  Vector c;
  Vector d;
  std::memcpy(&a, from, 32);
  std::memcpy(&b, from + 32, 32);
  std::memcpy(&c, from + 64, 32);
  std::memcpy(&d, from + 96, 32);
  std::memcpy(to, &a, 32);
  std::memcpy(to + 32, &b, 32);
  std::memcpy(to + 64, &c, 32);
  std::memcpy(to + 96, &d, 32);
}

// Takes 256 bytes at least. One of the two ranges was last used by another core, and the processor
// does not prefetch across pages by itself.
[[gnu::target("avx2,prfchw")]] inline void copy_by_vectors(std::byte* to, Bytes from) {
  constexpr std::size_t kBatch = 2 * kCacheLine;
  constexpr std::size_t kAhead = KiB;
  copy_batch(to, from.data());
  const std::size_t last = from.size() - kBatch;
  std::size_t at = kBatch - reinterpret_cast<std::uintptr_t>(to) % kCacheLine;
  for (; at + kAhead < last; at += kBatch) {
    for (const std::size_t line : {at + kAhead, at + kAhead + kCacheLine}) {
      __builtin_prefetch(&from[line]);
      __builtin_prefetch(to + line, 1);
    }
    copy_batch(to + at, &from[at]);
  }
  for (; at < last; at += kBatch) copy_batch(to + at, &from[at]);
  copy_batch(to + last, &from[last]);
}

inline void copy_by_string(std::byte* to, Bytes from) {
  const std::byte* source = from.data();
  std::size_t size = from.size();
  asm volatile("rep movsb" : "+D"(to), "+S"(source), "+c"(size) : : "memory");
}
#endif

// As copy_bytes, for memory that another core has used or will use.
[[gnu::noinline]] inline void copy_payload(std::byte* to, Bytes from) {
#ifdef __x86_64__
  if (from.size() >= 2 * KiB) {
    const CopyMethod method = copy_method();
    if (method == CopyMethod::vectors) return copy_by_vectors(to, from);
    if (method == CopyMethod::string) return copy_by_string(to, from);
  }
#endif
  copy_bytes(to, from);
}

// The same for what is mostly a few words, where a call would cost more than the copy. Up to 48
// bytes it copies pieces of a fixed width, which may overlap.
[[gnu::always_inline]] inline void copy_short(std::byte* to, Bytes from) {
  const std::size_t size = from.size();
  if (size < 4) {
    for (std::size_t i = 0; i < size; ++i) to[i] = from[i];
  } else if (size <= 8) {
    for (const std::size_t at : {std::size_t{0}, size - 4}) std::memcpy(to + at, &from[at], 4);
  } else if (size <= 16) {
    for (const std::size_t at : {std::size_t{0}, size - 8}) std::memcpy(to + at, &from[at], 8);
  } else if (size <= 48) {
    for (const std::size_t at : {std::size_t{0}, size / 2 - 8, size - 16}) {
      std::memcpy(to + at, &from[at], 16);
    }
  } else {
    copy_payload(to, from);
  }
}

}  // namespace sharp
