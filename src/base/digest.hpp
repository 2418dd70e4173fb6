#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "base/bytes.hpp"

namespace sharp {

// An order-sensitive 64-bit hash. Members compare digests over the wire, so unlike std::hash it
// gives the same value in every build. It guards against accidents, not attackers.
class Digest {
 public:
  constexpr Digest& add(std::uint64_t word) {
    // The output function of SplitMix64: a bijection in which each bit affects all others.
    std::uint64_t x = (state_ ^ word) + 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    state_ = x ^ (x >> 31);
    return *this;
  }

  Digest& add(Bytes bytes) {
    add(bytes.size());
    while (!bytes.empty()) {
      const std::size_t size = std::min(bytes.size(), sizeof(std::uint64_t));
      std::uint64_t word = 0;
      copy_bytes(&word, bytes.first(size));
      add(word);
      bytes = bytes.subspan(size);
    }
    return *this;
  }

  Digest& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }

  constexpr std::uint64_t value() const { return state_; }

 private:
  std::uint64_t state_ = 0;
};

}  // namespace sharp
