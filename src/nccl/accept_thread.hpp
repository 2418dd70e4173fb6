#pragma once

#include <memory>

#include "base/non_movable.hpp"
#include "nccl/connection.hpp"

namespace sharp::nccl {

class AcceptThread;

// A listener that answers by itself. After `listen`, NCCL may wait any length of time for a third
// rank before it calls `accept`. The sender could not tell that from an unreachable peer, and its
// deadline would end a healthy job. So one thread polls all listeners, for as long as any is open.
class AttendedListener : NonMovable {
 public:
  explicit AttendedListener(std::shared_ptr<Endpoint> endpoint);
  ~AttendedListener();

  Listener& get() { return listener_; }

 private:
  Listener listener_;
  std::shared_ptr<AcceptThread> thread_;
};

}  // namespace sharp::nccl
