#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/bytes.hpp"
#include "base/prefetch.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace sharp {

#ifdef __x86_64__
template <class... Vectors>
[[gnu::always_inline, gnu::target("avx2")]] inline void store_past_caches(std::byte* to,
                                                                          Vectors... vectors) {
  auto* next = reinterpret_cast<__m256i*>(to);
  (_mm256_stream_si256(next++, vectors), ...);
}

// All are loaded before any is stored. A load that follows a streaming store to nearly the same
// offset in a page waits for it, and malloc's offsets are such.
template <std::size_t... Index>
[[gnu::always_inline, gnu::target("avx2")]] inline void stream_vectors(
    std::byte* to, const std::byte* from, std::index_sequence<Index...> /*all*/) {
  store_past_caches(to, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from) + Index)...);
}

[[gnu::target("avx2")]] inline void stream_by_vectors(std::byte* to, Bytes from) {
  const std::size_t head =
      std::min(-reinterpret_cast<std::uintptr_t>(to) % kCacheLine, from.size());
  copy_bytes(to, from.first(head));
  std::size_t at = head;
  constexpr std::size_t kBatch = 4 * kCacheLine;
  for (; at + kBatch <= from.size(); at += kBatch) {
    if (at + 3 * kBatch <= from.size()) prefetch_for_reading(from.subspan(at + 2 * kBatch, kBatch));
    stream_vectors(to + at, &from[at], std::make_index_sequence<kBatch / sizeof(__m256i)>());
  }
  for (; at + kCacheLine <= from.size(); at += kCacheLine) {
    stream_vectors(to + at, &from[at], std::make_index_sequence<kCacheLine / sizeof(__m256i)>());
  }
  copy_bytes(to + at, from.subspan(at));
}
#endif

// Copies past the caches, which spares reading the target's old contents from memory. Other threads
// see the bytes only after finish_streaming().
inline void stream_bytes(std::byte* to, Bytes from) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return stream_by_vectors(to, from);
#endif
  copy_bytes(to, from);
}

inline void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace sharp
