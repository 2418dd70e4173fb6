#pragma once

#include <cstddef>
#include <cstdint>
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

// Heap memory that is not zeroed, so that the pages that nobody uses cost nothing.
using Storage = std::unique_ptr<std::byte[]>;  // NOLINT(*-avoid-c-arrays)

inline Storage allocate_storage(std::size_t size) {
  return std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-avoid-c-arrays)
}

}  // namespace sharp
