#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <span>
#include <thread>

#include "prov/ownership.hpp"
#include "prov/wait/poller.hpp"

namespace sharp::prov {

// Drives a domain's endpoints under FI_PROGRESS_AUTO. It polls while there is progress, sleeps
// briefly between polls while a collective waits, and blocks on the inner provider's descriptors
// when there is no collective. It pauses while the application polls for itself.
class ProgressThread : NonMovable {
 public:
  // With no `cores`, it may run wherever the caller may. Throws Refusal or Error.
  ProgressThread(DomainLock& lock, std::span<const unsigned> cores);
  // Not under the lock.
  ~ProgressThread();

  // The rest needs the lock.
  Poller& endpoints() { return endpoints_; }
  // The application has posted something.
  void wake() noexcept {
    if (is_asleep_) wait_fd_.set_ready(true);
  }
  // Also ends a pause, for work that is too long to wait for that.
  void hand_over() noexcept;
  void note_poll_by_application() noexcept {
    if (!is_polling_) was_polled_.store(true, std::memory_order_relaxed);
  }

 private:
  void run() noexcept;
  void poll_or_sleep();
  void stop() noexcept;
  static void stop_all_at_exit();

  DomainLock* lock_;
  WaitFd wait_fd_;
  Poller endpoints_{&wait_fd_};
  bool is_asleep_ = false;
  bool is_polling_ = false;
  std::atomic<bool> was_polled_ = false;
  std::mutex pause_mutex_;
  std::condition_variable handed_over_;
  std::atomic<bool> is_stopping_ = false;
  std::chrono::steady_clock::time_point last_moved_;
  pid_t owner_;
  std::thread thread_;
};

}  // namespace sharp::prov
