#pragma once

#include <cstdint>

#include "base/platform.hpp"

namespace sharp {

// Decides when a poll that found nothing should give up the core.
//
// With a core to itself a rank should spin, since a yield costs more than a short message. When
// ranks outnumber cores it should yield at once, since the rank that it waits for may need this
// core. Counting ranks and cores misses pinning, other groups and other jobs, so this asks the
// scheduler instead: the core is crowded as long as yields end with somebody else running.
class Backoff {
 public:
  explicit Backoff(Platform& platform) : platform_(&platform) {}

  bool is_crowded() const { return crowded_; }
  void reset() { idle_polls_ = 0; }

  void yield() const { platform_->yield(); }

  // Counts a fruitless poll.
  bool should_yield() {
    if (++idle_polls_ < (crowded_ ? 1 : kSpinPolls)) return false;
    idle_polls_ = 0;
    if (!crowded_ || ++yields_ % kYieldsPerReview == 0) review();
    return true;
  }

 private:
  static constexpr std::uint32_t kSpinPolls = 256;       // A few microseconds on shared memory.
  static constexpr std::uint32_t kYieldsPerReview = 64;  // A review is a system call too.

  void review() {
    const std::uint64_t preemptions = platform_->preemptions();
    // It takes preemptions in two reviews in a row, since one may be due to a kernel thread.
    const bool preempted = preemptions != preemptions_;
    crowded_ = preempted && preempted_before_;
    preempted_before_ = preempted;
    preemptions_ = preemptions;
  }

  Platform* platform_;
  std::uint64_t preemptions_ = 0;
  std::uint32_t idle_polls_ = 0;
  std::uint32_t yields_ = 0;
  bool preempted_before_ = false;
  bool crowded_ = false;
};

}  // namespace sharp
