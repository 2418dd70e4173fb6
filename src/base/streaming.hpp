#pragma once

#include <algorithm>
#include <cstdint>

#include "base/bytes.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace sharp {

// Copies past the caches, which spares reading the target's old contents from memory. Other threads
// see the bytes only after finish_streaming().
inline void stream_bytes(std::byte* to, Bytes from) {
#ifdef __SSE2__
  const std::size_t head =
      std::min(-reinterpret_cast<std::uintptr_t>(to) % kCacheLine, from.size());
  copy_bytes(to, from.first(head));
  std::size_t at = head;
  for (; at + kCacheLine <= from.size(); at += kCacheLine) {
    for (std::size_t part = 0; part < kCacheLine; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at + part), load<__m128i>(&from[at + part]));
    }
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
