#pragma once

#include "topo/shape.hpp"

namespace sharp {

// What one rank's plan may depend on.
struct Task {
  const Shape* shape;
  Rank rank;
  Rank root = 0;
  bool in_place = false;  // Other ranks may differ in this, so it must not change the messages.
};

}  // namespace sharp
