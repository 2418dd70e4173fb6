#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lane/lane_control_queue.hpp"
#include "lane/verbs/connection_pool.hpp"
#include "lane/verbs/exposures.hpp"

namespace sharp::verbs {

// What the links of one lane share. The lane owns it, and all that it points to.
struct LinkContext {
  Platform* platform;
  Tracer* tracer;
  LaneCounters* counters;
  const Rails* rails;
  Registry* registry;
  Exposures* exposures;
  ConnectionPool* pool;
  LaneControlQueue* control;
  // Stops a connection, and reads the completion queues until the device is done with it.
  std::function<void(Connection&)> drain;

  std::uint64_t address = 0;               // Of this lane.
  std::size_t longest_request = SIZE_MAX;  // That every rail accepts, in bytes.
  SendQueue::List spare_work{};
  std::uint64_t lru_clock = 0;            // Ticks whenever a link uses its connection.
  std::optional<Time> last_revocation{};  // Of an exposed buffer.
  std::vector<VerbsLink*> scheduled{};
  std::string last_warning{};

  // Has Lane::poll call the link's advance() until that returns false.
  void schedule(VerbsLink& link) {
    if (std::ranges::count(scheduled, &link) == 0) scheduled.push_back(&link);
  }

  // Drops a warning that repeats the previous one.
  void warn(const std::string& text) {
    if (std::exchange(last_warning, text) != text) platform->warn("verbs lane: " + text);
  }
};

}  // namespace sharp::verbs
