#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/bytes.hpp"
#include "base/prefetch.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace sharp {

#ifdef __SSE2__
template <std::size_t... Index>
void stream_vectors(std::byte* to, const std::byte* from, std::index_sequence<Index...> /*all*/) {
  [to](auto... vectors) {
    (_mm_stream_si128(reinterpret_cast<__m128i*>(to) + Index, vectors), ...);
  }(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + Index)...);
}
#endif

// Copies past the caches, which spares reading the target's old contents from memory. Other threads
// see the bytes only after finish_streaming().
inline void stream_bytes(std::byte* to, Bytes from) {
#ifdef __SSE2__
  const std::size_t head =
      std::min(-reinterpret_cast<std::uintptr_t>(to) % kCacheLine, from.size());
  copy_bytes(to, from.first(head));
  std::size_t at = head;
  // All of a batch is loaded before any is stored. A load that follows a streaming store to nearly
  // the same offset in a page waits for it, and malloc's offsets are such.
  constexpr std::size_t kVectors = 16;
  constexpr std::size_t kBatch = kVectors * sizeof(__m128i);
  for (; at + kBatch <= from.size(); at += kBatch) {
    if (at + 3 * kBatch <= from.size()) prefetch_for_reading(from.subspan(at + 2 * kBatch, kBatch));
    stream_vectors(to + at, &from[at], std::make_index_sequence<kVectors>());
  }
  for (; at + kCacheLine <= from.size(); at += kCacheLine) {
    stream_vectors(to + at, &from[at], std::make_index_sequence<kCacheLine / sizeof(__m128i)>());
  }
  copy_bytes(to + at, from.subspan(at));
#else
  copy_bytes(to, from);
#endif
}

inline void finish_streaming() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace sharp
