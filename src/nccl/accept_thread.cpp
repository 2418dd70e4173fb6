#include "nccl/accept_thread.hpp"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <set>
#include <stop_token>
#include <thread>
#include <utility>

#include "base/immortal.hpp"
#include "base/signals_blocked.hpp"

namespace sharp::nccl {

// Its mutex is taken before any endpoint's.
class AcceptThread : NonMovable {
 public:
  static std::shared_ptr<AcceptThread> find_or_start() {
    [[maybe_unused]] static const int registered = std::atexit(stop_at_exit);
    auto& current = immortal<Current>();
    const std::scoped_lock lock(current.mutex);
    std::shared_ptr<AcceptThread> thread = current.thread.lock();
    if (!thread) current.thread = thread = std::make_shared<AcceptThread>();
    return thread;
  }

  AcceptThread() {
    const SignalsBlocked blocked;
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  void add(Listener& listener) {
    const std::scoped_lock lock(mutex_);
    listeners_.insert(&listener);
  }

  void remove(Listener& listener) {
    const std::scoped_lock lock(mutex_);
    listeners_.erase(&listener);
  }

 private:
  struct Current {
    std::mutex mutex;
    std::weak_ptr<AcceptThread> thread;
    pid_t process = ::getpid();
  };

  // NCCL leaves its listeners open when a set-up fails, and at exit libfabric unloads its
  // providers.
  static void stop_at_exit() {
    auto& current = immortal<Current>();
    if (current.process != ::getpid()) return;  // The child of a fork has no such thread.
    const std::scoped_lock lock(current.mutex);
    if (const std::shared_ptr<AcceptThread> thread = current.thread.lock()) thread->thread_ = {};
  }

  void run(const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kPeriod(50);
    std::unique_lock lock(mutex_);
    while (!pause_.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); })) {
      for (Listener* listener : listeners_) listener->answer_early();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any pause_;
  std::set<Listener*> listeners_;
  std::jthread thread_;  // Last, so that it stops first.
};

AttendedListener::AttendedListener(std::shared_ptr<Endpoint> endpoint)
    : listener_(std::move(endpoint)), thread_(AcceptThread::find_or_start()) {
  thread_->add(listener_);
}

AttendedListener::~AttendedListener() {
  thread_->remove(listener_);
}

}  // namespace sharp::nccl
