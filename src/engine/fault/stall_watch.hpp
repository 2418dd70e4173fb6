#pragma once

#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/platform.hpp"

namespace sharp {

// Notices that something has stopped moving. It is given the time only now and then, which
// keeps the clock off the fast path.
class StallWatch {
 public:
  // Shorter waits are normal, and are not diagnosed.
  static constexpr std::chrono::milliseconds kDiagnoseAfter{500};
  // Waiting is no error, since a healthy rank may compute for hours. It gets one warning.
  static constexpr std::chrono::seconds kWarnAfter{60};
  static constexpr std::chrono::seconds kCheckDescriptorsAfter{2};

  // `activity` is any number that changes with progress. Returns whether it has stayed the same
  // for long enough to ask why.
  bool observe(std::uint64_t activity, Time now, Time polled_time) {
    if (activity != activity_) {
      activity_ = activity;
      since_ = now;
      watched_since_ = polled_time;
      warned_ = false;
      has_checked_descriptors_ = false;
    }
    return polled_time - watched_since_ >= kDiagnoseAfter;
  }

  // `awaited` says who waits for what. The warning ends with what `background` gives, and `subject`
  // stands for what is stalled, alike on all ranks. `warn` is as Platform::warn_of. Returns the
  // error once the timeout has passed.
  template <class Describe, class Background, class Warn>
  std::optional<Error> check(Platform& platform, Time now, std::optional<Duration> timeout,
                             std::uint64_t subject, Describe awaited, Background background,
                             Warn warn) {
    const std::chrono::duration<double> waited = now - since_;
    if (timeout && waited >= *timeout) {
      return Error(Status::timed_out, "after {:.3g} s (FI_SHARP_TIMEOUT), {}", waited.count(),
                   awaited());
    }
    // A provider that cannot accept a connection says nothing, and nor can this rank's peers tell.
    if (waited >= kCheckDescriptorsAfter && !std::exchange(has_checked_descriptors_, true) &&
        platform.is_out_of_descriptors()) {
      warn(kOutOfDescriptors, fmt::format("{}, and this process {}", awaited(), kOutOfDescriptors));
    }
    if (!warned_ && waited >= kWarnAfter) {
      warned_ = true;
      warn(fmt::format("stall of {}", subject),
           fmt::format("after {:.0f} s, {}{}", waited.count(), awaited(), background()));
    }
    return std::nullopt;
  }

 private:
  std::uint64_t activity_ = UINT64_MAX;
  Time since_;
  Time watched_since_;
  bool warned_ = false;
  bool has_checked_descriptors_ = false;
};

}  // namespace sharp
