#pragma once

#include <cstdint>

#include "base/platform.hpp"
#include "base/pool.hpp"
#include "engine/exec/executor.hpp"
#include "engine/exec/plan_cache.hpp"
#include "engine/fault/closed_groups.hpp"
#include "engine/fault/history.hpp"
#include "engine/proto/channel.hpp"
#include "engine/proto/control_queue.hpp"
#include "engine/proto/request.hpp"
#include "engine/settings.hpp"
#include "engine/wireup/peer_records.hpp"

namespace sharp {

// Hears how joins and collectives end. `failure` is null for success. It must not call back into
// the engine. If it has no room for the news it throws std::bad_alloc, and is told again.
class Listener : NonMovable {
 public:
  virtual ~Listener() = default;
  virtual void on_joined(void* context, const Error* failure) = 0;
  // Nothing touches the collective's buffers from now on.
  virtual void on_finished(void* context, const Error* failure) = 0;
};

// A collective that has been accepted.
struct Operation {
  Request request;
  void* context = nullptr;
  bool reports_success = true;
  Operation* next = nullptr;
  Span record{};
};

// What the groups and joins of one endpoint share. Pooling these is what keeps an idle group
// small, and a busy one from allocating.
struct Services {
  Platform* platform;
  const Settings* settings;
  Listener* listener;
  Liveness* liveness;
  std::uint64_t host;   // Equal for endpoints on one host.
  std::uint64_t clock;  // And for those that read one clock.
  ChannelContext board;
  PeerRecords topology{*board.tracer};
  History history{};
  ControlQueue control{};
  PlanCacheSet plans{};
  Pool<Operation> operations{256};
  Pool<Executor> executors{1};
  Pool<ScratchBuffer> scratch{};
  std::size_t in_flight = 0;  // Operations.
  // A clock that runs only while the endpoint is polled. What has not arrived by a time on this one
  // is not merely unread.
  Time polled_time{};
  // Made beforehand, since making it takes memory.
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing)
  Error out_of_memory{Status::no_memory, "out of memory"};
  ClosedGroups closed_groups{};
};

}  // namespace sharp
