#pragma once

#include "base/descriptor.hpp"
#include "base/non_movable.hpp"

namespace sharp {

// Owns a descriptor that a forked child loses at once, and not only when it calls exec.
class UninheritedDescriptor : NonMovable {
 public:
  explicit UninheritedDescriptor(Descriptor descriptor);
  ~UninheritedDescriptor();

  // Negative in such a child.
  int get() const { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
};

}  // namespace sharp
