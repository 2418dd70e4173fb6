#pragma once

#include <cstdint>

#include "base/platform.hpp"
#include "base/pool.hpp"
#include "engine/channel.hpp"
#include "engine/closed_groups.hpp"
#include "engine/executor.hpp"
#include "engine/history.hpp"
#include "engine/notices.hpp"
#include "engine/plan_book.hpp"
#include "engine/request.hpp"
#include "engine/settings.hpp"
#include "trace/topology.hpp"

namespace sharp {

// Hears how joins and collectives end. `failure` is null for success. It must not call back into
// the engine. If it has no room for the news it throws std::bad_alloc, and is told again.
class Listener : Pinned {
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
  Lifelines* lifelines;
  std::uint64_t host;   // Equal for endpoints on one host.
  std::uint64_t clock;  // And for those that read one clock.
  Switchboard board;
  Topology topology{*board.tracer};
  History history{};
  Notices notices{};
  PlanCache plans{};
  Pool<Operation> operations{256};
  Pool<Executor> executors{1};
  Pool<ScratchBuffer> scratch{};
  std::size_t in_flight = 0;  // Operations.
  // A clock that runs only while the endpoint is polled. What has not arrived by a time on this one
  // is not merely unread.
  Time attention{};
  // Made beforehand, since making it takes memory.
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing)
  Error out_of_memory{Status::no_memory, "out of memory"};
  ClosedGroups closed_groups{};
};

}  // namespace sharp
