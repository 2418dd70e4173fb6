#include "tools/aggregator/worker.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace sharp::aggregator {
namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(500);
constexpr Duration kDrainTickInterval = std::chrono::milliseconds(100);

}  // namespace

void Worker::post(Command command) {
  {
    const std::lock_guard lock(mutex_);
    commands_.push_back(std::move(command));
    has_commands_ = true;
  }
  thread_.poller.wake();
}

void Worker::run() {
  for (Time deadline = kAtOnce; !is_stopped_;) {
    deadline = turn(deadline);
    // It is polling a device, perhaps for a process that needs this core.
    if (deadline == kAtOnce) thread_.context->log->yield();
  }
}

Time Worker::turn(Time deadline) {
  thread_.poller.dispatch(deadline);
  thread_.recorder.note_poll();
  const Time now = thread_.poller.now();
  if (has_commands_) take_commands();
  if (now >= next_tick_) tick();
  poll_sessions();

  if (next_tick_ == kNever && !sessions_.empty() && (thread_.needs_tick || thread_.is_draining)) {
    next_tick_ = now + (thread_.is_draining ? kDrainTickInterval : kTickInterval);
  }
  const Time next = std::min(next_tick_, thread_.closer.tend());
  is_empty_.store(sessions_.empty() && thread_.closer.empty(), std::memory_order_relaxed);
  return thread_.busy.empty() ? next : kAtOnce;
}

void Worker::take_commands() {
  std::vector<Command> commands;
  {
    const std::lock_guard lock(mutex_);
    commands.swap(commands_);
    has_commands_ = false;
  }
  for (Command& command : commands) std::visit([this](auto& each) { obey(each); }, command);
}

void Worker::obey(Join& join) {
  if (const auto& ending = join.session->ending) {
    return thread_.closer.end(std::move(join.connection), ending->what());
  }
  Session& session = sessions_.try_emplace(join.session.get(), thread_, join.session).first->second;
  session.join(join.request, std::move(join.connection));
}

void Worker::obey(const std::shared_ptr<Survey>& survey) {
  poll_sessions();  // It closes those that have ended.
  std::vector<SessionReport> reports;
  for (auto& [allotment, session] : sessions_) reports.push_back(session.report());
  survey->answer(thread_.meter.read(thread_.poller.now()), std::move(reports));
}

void Worker::obey(Drain) {
  thread_.is_draining = true;
  next_tick_ = kAtOnce;
}

void Worker::obey(Stop) {
  for (auto& [allotment, session] : sessions_) {
    session.end(Error(Status::canceled, "it is shutting down, and waits no longer"));
  }
  is_stopped_ = true;
}

void Worker::tick() {
  next_tick_ = kNever;
  thread_.needs_tick = false;
  for (auto& [allotment, session] : sessions_) session.tick();
}

void Worker::poll_sessions() {
  polling_.swap(thread_.busy);
  for (Session* session : polling_) {
    session->poll();
    if (!session->allotment().ending) continue;
    session->close();
    sessions_.erase(&session->allotment());
  }
  polling_.clear();
}

}  // namespace sharp::aggregator
