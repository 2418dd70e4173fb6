#pragma once

#include "base/non_movable.hpp"

namespace sharp {

// Keeps a flag true to the end of a scope, however that is left.
class RaisedFlag : NonMovable {
 public:
  explicit RaisedFlag(bool& flag) : flag_(&flag), was_raised_(flag) { flag = true; }
  ~RaisedFlag() { *flag_ = was_raised_; }

 private:
  bool* flag_;
  bool was_raised_;
};

}  // namespace sharp
