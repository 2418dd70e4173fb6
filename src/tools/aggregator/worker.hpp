#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <variant>
#include <vector>

#include "tools/aggregator/session.hpp"
#include "tools/aggregator/survey.hpp"

namespace sharp::aggregator {

// The event loop of one thread that serves sessions. It shares nothing with other threads but its
// queue of commands, and sets no timer while its sessions are idle.
class Worker : NonMovable {
 public:
  struct Join {
    std::shared_ptr<Allotment> session;
    aggregation::Request request;
    std::unique_ptr<aggregation::TcpConnection> connection;
  };
  struct Drain {};
  struct Stop {};
  using Command = std::variant<Join, std::shared_ptr<Survey>, Drain, Stop>;

  explicit Worker(const Context& context) : thread_(context) {}

  // Any thread may call these two.
  void post(Command command);
  // Whether it has no connection left.
  bool is_empty() const { return is_empty_; }

  // Until it is told to stop.
  void run();
  // One turn of that. It sleeps no longer than until `deadline`, and returns the next one.
  Time turn(Time deadline);

 private:
  void obey(Join& join);
  void obey(const std::shared_ptr<Survey>& survey);
  void obey(Drain);
  void obey(Stop);
  void take_commands();
  void tick();
  void poll_sessions();

  SessionThread thread_;
  std::map<const Allotment*, Session> sessions_;
  std::vector<Session*> polling_;
  Time next_tick_ = kNever;
  bool is_stopped_ = false;

  std::mutex mutex_;
  std::vector<Command> commands_;
  std::atomic<bool> has_commands_ = false;
  std::atomic<bool> is_empty_ = true;
};

}  // namespace sharp::aggregator
