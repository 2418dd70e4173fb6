#pragma once

#include <cstddef>

#include "base/bytes.hpp"

namespace sharp {

inline void prefetch_for_reading(Bytes bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += kCacheLine) __builtin_prefetch(&bytes[at]);
}

// Takes the lines out of other cores' caches.
inline void prefetch_for_writing(Bytes bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += kCacheLine) {
#ifdef __x86_64__
    asm("prefetchw %0" : : "m"(bytes[at]));  // The builtin gives it only with -mprfchw.
#else
    __builtin_prefetch(&bytes[at], 1);
#endif
  }
}

}  // namespace sharp
