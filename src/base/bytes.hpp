#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>

namespace sharp {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
inline constexpr std::size_t kCacheLine = 64;

template <class T>
  requires std::is_trivially_copyable_v<T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// Reads a T from an address of any alignment.
template <class T>
  requires std::is_trivially_copyable_v<T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Unlike memcpy, accepts the null pointers that come with empty buffers.
inline void copy_bytes(void* to, Bytes from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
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
    std::memcpy(to, from.data(), size);
  }
}

// Heap memory that is not zeroed, so that the pages that nobody uses cost nothing.
using Storage = std::unique_ptr<std::byte[]>;  // NOLINT(*-avoid-c-arrays)

inline Storage allocate_storage(std::size_t size) {
  return std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-avoid-c-arrays)
}

}  // namespace sharp
