#pragma once

#include <cstddef>
#include <utility>

#include "base/non_movable.hpp"

// Makes operator new fail on request, in the code under test only.
namespace sharp::test {

struct Scarcity {
  bool applies = false;
  std::size_t allowed = 0;  // Allocations before the first that fails.
  std::size_t to_fail = 0;
};

Scarcity& scarcity();

// Says whether the code in its scope is under test.
class ScarcityScope : NonMovable {
 public:
  explicit ScarcityScope(bool applies) : applied_(std::exchange(scarcity().applies, applies)) {}
  ~ScarcityScope() { scarcity().applies = applied_; }

 private:
  bool applied_;
};

}  // namespace sharp::test
