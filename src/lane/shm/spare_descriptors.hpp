#pragma once

#include <fcntl.h>

#include <array>

#include "base/descriptor.hpp"
#include "base/non_movable.hpp"

namespace sharp::shm {

// Keeps a few descriptors in hand. A link connects at its first use, which takes some for a moment,
// and the program may by then have used up all that ulimit -n allows.
class SpareDescriptors {
 public:
  SpareDescriptors() { refill(); }

  // Frees them while it lives.
  class Release : NonMovable {
   public:
    explicit Release(SpareDescriptors& spares) : spares_(&spares) { spares.held_ = {}; }
    ~Release() { spares_->refill(); }

   private:
    SpareDescriptors* spares_;
  };

 private:
  void refill() {
    for (Descriptor& spare : held_) spare = Descriptor(::open("/", O_PATH | O_CLOEXEC));
  }

  // For a connection, and the two files that come over it.
  std::array<Descriptor, 3> held_;
};

}  // namespace sharp::shm
