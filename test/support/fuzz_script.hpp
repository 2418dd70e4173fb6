#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "base/bytes.hpp"

namespace sharp::test {

// A fuzzer's input. It gives zeros once it is used up.
class Script {
 public:
  explicit Script(Bytes bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  template <class T = std::uint8_t>
  T next() {
    T value{};
    const Bytes taken = rest_.first(std::min(sizeof value, rest_.size()));
    copy_bytes(&value, taken);
    rest_ = rest_.subspan(taken.size());
    return value;
  }

  void damage(MutableBytes bytes) {
    for (int times = next() % 4; times >= 0 && !bytes.empty(); --times) {
      bytes[next<std::uint16_t>() % bytes.size()] = next<std::byte>();
    }
  }

 private:
  Bytes rest_;
};

inline void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

}  // namespace sharp::test
