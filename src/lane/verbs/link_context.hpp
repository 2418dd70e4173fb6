#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lane/lane_control_queue.hpp"
#include "lane/verbs/completion_reader.hpp"
#include "lane/verbs/connection_pool.hpp"
#include "lane/verbs/exposures.hpp"
#include "lane/verbs/reachability.hpp"

namespace sharp::verbs {

// What the links of one lane share. The lane owns it, and all that it points to.
struct LinkContext {
  Platform* platform;
  Tracer* tracer;
  LaneCounters* counters;
  Rails* rails;
  Registry* registry;
  Exposures* exposures;
  ConnectionPool* pool;
  LaneControlQueue* control;
  CompletionReader* reader;
  // Stops a connection, and reads the completion queues until the device is done with it.
  std::function<void(Connection&)> drain;

  std::uint64_t address = 0;               // Of this lane.
  std::size_t longest_request = SIZE_MAX;  // That every rail accepts, in bytes.
  SendQueue::Shared for_queues{};
  std::uint64_t lru_clock = 0;            // Ticks whenever a link uses its connection.
  std::optional<Time> last_revocation{};  // Of an exposed buffer.
  std::vector<VerbsLink*> scheduled{};
  // Since advance_scheduled() last began, some transfer has had to wait for a handshake.
  bool awaits_handshake = false;
  std::string last_warning{};
  const Reachability* reachability = nullptr;
  Duration recovery_time{};  // See Options.

  // Has advance_scheduled() call the link's advance() until that returns false.
  void schedule(VerbsLink& link);
  void advance_scheduled();

  // Drops a warning that repeats the previous one.
  void warn(const std::string& text) {
    if (std::exchange(last_warning, text) != text) platform->warn("verbs lane: " + text);
  }
};

}  // namespace sharp::verbs
