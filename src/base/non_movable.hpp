#pragma once

namespace sharp {

// Base of the objects that others point at, which must therefore be neither copied nor moved.
class NonMovable {
 public:
  NonMovable(const NonMovable&) = delete;
  NonMovable& operator=(const NonMovable&) = delete;

 protected:
  NonMovable() = default;
  ~NonMovable() = default;
};

}  // namespace sharp
