#pragma once

#include <optional>

#include "engine/fault/liveness.hpp"
#include "engine/proto/control_queue.hpp"

namespace sharp {

// What the joins and groups of one endpoint need to find out why they wait, and to report failures.
struct FaultContext {
  Platform* platform;
  Liveness* liveness;
  Directory* directory;
  std::optional<Duration> timeout;  // FI_SHARP_TIMEOUT.
  ControlQueue control{};
  // A clock that runs only while the endpoint is polled. A message that has not been seen by some
  // time on this clock has really not arrived, and is not merely unread.
  Time polled_time{};
};

}  // namespace sharp
