#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

// What those who poll endpoints share.
namespace sharp::prov {

// Paces a blocking read, which has to poll, since polling is what makes progress. Once nothing has
// moved for a while it sleeps for a small share of that time, so a long wait leaves the core free.
class Wait {
 public:
  // A negative timeout never ends.
  explicit Wait(int timeout_ms)
      : last_moved_(Clock::now()),
        deadline_(timeout_ms < 0 ? Clock::time_point::max()
                                 : last_moved_ + std::chrono::milliseconds(timeout_ms)) {}

  // Call after each fruitless poll. Returns false once the time is up.
  bool go_on(bool moved) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline_) return false;
    if (moved) last_moved_ = now;
    if (const Clock::duration quiet = now - last_moved_; quiet > kSpin) {
      std::this_thread::sleep_for(std::min({quiet / 16, kLongestSleep, deadline_ - now}));
    }
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::duration kSpin = std::chrono::milliseconds(1);
  static constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(1);

  Clock::time_point last_moved_;
  Clock::time_point deadline_;
};

// What a poll of some endpoints has found.
struct Polled {
  bool moved = false;
  bool should_yield = false;  // Once the locks are released.
  bool is_waiting = false;    // For other members.

  void add(Polled other) {
    moved |= other.moved;
    is_waiting |= other.is_waiting;
    should_yield = (should_yield || other.should_yield) && !moved;
  }
};

}  // namespace sharp::prov
