#pragma once

#include <algorithm>
#include <cstdint>

#include "base/platform.hpp"

namespace sharp {

// The platform's clock in nanoseconds, at half the cost. It reads that clock once a millisecond,
// and in between extrapolates from the processor's cycle counter, if the system trusts that.
class TraceClock {
 public:
  explicit TraceClock(Platform& platform)
      : platform_(&platform), has_cycles_(platform.has_steady_cycles()) {}

  std::uint64_t now() {
    const std::uint64_t elapsed = cycles() - anchor_cycles_;
    const std::uint64_t time =
        elapsed < reach_ ? anchor_ + (elapsed * cycle_time_ >> kFraction) : ask_platform();
    return latest_ = std::max(latest_, time);
  }

  std::uint64_t latest() const { return latest_; }

 private:
  static constexpr std::uint64_t kReach = 1'000'000;  // Nanoseconds.
  static constexpr std::uint64_t kFraction = 32;      // Bits of `cycle_time_`.

  static std::uint64_t cycles() {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
  }

  [[gnu::noinline]] std::uint64_t ask_platform() {
    constexpr std::uint64_t kInterrupted = 2000;  // Cycles.
    const std::uint64_t before = cycles();
    const std::uint64_t time = nanoseconds(platform_->now());
    const std::uint64_t after = cycles();
    if (!has_cycles_ || after - before > kInterrupted || time - anchor_ < kReach / 2) return time;

    const std::uint64_t middle = before + (after - before) / 2;
    if (anchor_ != 0 && middle > anchor_cycles_) {
      const double each =
          static_cast<double>(time - anchor_) / static_cast<double>(middle - anchor_cycles_);
      cycle_time_ = static_cast<std::uint64_t>(each * (std::uint64_t{1} << kFraction));
      reach_ = static_cast<std::uint64_t>(kReach / each);
    }
    anchor_ = time;
    anchor_cycles_ = middle;
    return time;
  }

  Platform* platform_;
  bool has_cycles_;
  std::uint64_t anchor_ = 0;  // A time, and the counter at that time.
  std::uint64_t anchor_cycles_ = 0;
  std::uint64_t cycle_time_ = 0;
  std::uint64_t reach_ = 0;  // Cycles from the anchor for which the counter will do.
  std::uint64_t latest_ = 0;
};

}  // namespace sharp
