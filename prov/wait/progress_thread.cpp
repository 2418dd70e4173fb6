#include "prov/wait/progress_thread.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>

#include <cstdlib>
#include <set>

#include "base/immortal.hpp"
#include "base/raised_flag.hpp"
#include "base/signals_blocked.hpp"
#include "prov/entry.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// How long it goes on polling once nothing moves: for a collective's next message, or for the
// application's next call.
constexpr Clock::duration kSpinWhileWaiting = 1ms;
constexpr Clock::duration kSpinWhileIdle = 50us;
constexpr Clock::duration kLongestTimedSleep = 4ms;
// Bounds a blocking sleep, since timeouts and retries make no descriptor ready.
constexpr Clock::duration kLongestSleep = 100ms;
// How soon it takes over from an application that has stopped polling.
constexpr Clock::duration kPause = 250us;

struct Running {
  std::mutex mutex;
  std::set<ProgressThread*> threads;
};

bool pin(std::thread& thread, std::span<const unsigned> cores) {
  cpu_set_t set{};
  for (const unsigned core : cores) CPU_SET(core, &set);
  return ::pthread_setaffinity_np(thread.native_handle(), sizeof set, &set) == 0;
}

}  // namespace

ProgressThread::ProgressThread(DomainLock& lock, std::span<const unsigned> cores)
    : lock_(&lock), owner_(::getpid()) {
  [[maybe_unused]] static const int registered = std::atexit(stop_all_at_exit);
  auto& running = immortal<Running>();
  const std::scoped_lock listing(running.mutex);
  running.threads.insert(this);
  try {
    const SignalsBlocked blocked;
    thread_ = std::thread(&ProgressThread::run, this);
    ::pthread_setname_np(thread_.native_handle(), "sharp-progress");
    if (!cores.empty() && !pin(thread_, cores)) {
      refuse(FI_EINVAL, "FI_SHARP_PROGRESS_CORES: this process may use none of the cores {}",
             fmt::join(cores, ","));
    }
  } catch (...) {
    stop();
    running.threads.erase(this);
    throw;
  }
}

ProgressThread::~ProgressThread() {
  auto& running = immortal<Running>();
  const std::scoped_lock listing(running.mutex);
  stop();
  running.threads.erase(this);
}

// A program may exit with its domain open, and libfabric then unloads the inner provider.
void ProgressThread::stop_all_at_exit() {
  auto& running = immortal<Running>();
  // The child of a fork may have inherited it held, and has no threads to stop.
  const std::unique_lock listing(running.mutex, std::try_to_lock);
  if (!listing) return;
  for (ProgressThread* thread : running.threads) thread->stop();
}

void ProgressThread::stop() noexcept {
  if (!thread_.joinable()) return;
  if (::getpid() != owner_ || thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
    return;
  }
  is_stopping_ = true;
  wait_fd_.interrupt();
  thread_.join();
}

void ProgressThread::hand_over() noexcept {
  {
    const std::scoped_lock paused(pause_mutex_);
    was_polled_.store(false, std::memory_order_relaxed);
  }
  handed_over_.notify_one();
}

void ProgressThread::run() noexcept {
  // Otherwise, on a shared core, it would displace the caller that wakes it, in mid-call.
  const sched_param usual{};
  ::pthread_setschedparam(::pthread_self(), SCHED_BATCH, &usual);
  while (!is_stopping_) {
    if (was_polled_.load(std::memory_order_relaxed)) {
      std::unique_lock paused(pause_mutex_);
      if (was_polled_.exchange(false, std::memory_order_relaxed)) {
        handed_over_.wait_for(paused, kPause);
      }
    } else if (lock_->is_wanted()) {
      std::this_thread::yield();
    } else if (guarded([this] { return poll_or_sleep(), 0; }) != 0) {
      std::this_thread::sleep_for(kLongestSleep);  // It has been logged, and may well recur.
    }
  }
}

void ProgressThread::poll_or_sleep() {
  // It never blocks here, so that it can be stopped by a thread that exits with the lock held.
  std::unique_lock lock(*lock_, std::try_to_lock);
  if (!lock) return std::this_thread::yield();
  const Clock::time_point now = Clock::now();
  if (std::exchange(is_asleep_, false) && wait_fd_.is_ready()) last_moved_ = now;
  Polled polled;
  Clock::duration quiet{};
  SleepMode mode = SleepMode::none;
  {
    const RaisedFlag polling(is_polling_);
    polled = endpoints_.progress();
    if (polled.moved) last_moved_ = now;
    quiet = now - last_moved_;
    if (quiet >= (polled.is_waiting ? kSpinWhileWaiting : kSpinWhileIdle)) {
      mode = endpoints_.prepare_to_sleep();
    }
  }
  if (mode == SleepMode::none) {
    lock.unlock();
    if (polled.should_yield) platform().yield();
    return;
  }
  wait_fd_.set_ready(false);
  is_asleep_ = true;
  lock.unlock();

  const Clock::duration duration =
      mode == SleepMode::blocking ? kLongestSleep : std::min(quiet / 16, kLongestTimedSleep);
  const timespec timeout{0, std::chrono::nanoseconds(duration).count()};
  pollfd descriptor{wait_fd_.get(), POLLIN, 0};
  if (!is_stopping_) ::ppoll(&descriptor, 1, &timeout, nullptr);
}

}  // namespace sharp::prov
