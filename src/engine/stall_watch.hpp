#pragma once

#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/platform.hpp"

namespace sharp {

// Notices that something has stopped moving. It is shown the time now and then, which keeps the
// clock off the fast path.
class StallWatch {
 public:
  // Waiting is no error, since a healthy rank may compute for hours. It does earn one warning.
  static constexpr std::chrono::seconds kWarnAfter{60};

  // `activity` is any number that changes with progress, and `awaited` says who waits for what.
  // The warning ends with what `background` gives. Returns the error once the timeout has passed.
  template <class Describe, class Background>
  std::optional<Error> check(Platform& platform, Time now, std::optional<Duration> timeout,
                             std::uint64_t activity, Describe awaited, Background background) {
    if (activity != activity_) {
      activity_ = activity;
      since_ = now;
      warned_ = false;
    }
    const std::chrono::duration<double> waited = now - since_;
    if (timeout && waited >= *timeout) {
      return Error(Status::timed_out, "after {:.3g} s (FI_SHARP_TIMEOUT), {}", waited.count(),
                   awaited());
    }
    if (!warned_ && waited >= kWarnAfter) {
      warned_ = true;
      platform.warn(fmt::format("after {:.0f} s, {}{}", waited.count(), awaited(), background()));
    }
    return std::nullopt;
  }

 private:
  std::optional<std::uint64_t> activity_;
  Time since_;
  bool warned_ = false;
};

}  // namespace sharp
