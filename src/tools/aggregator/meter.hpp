#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "base/platform.hpp"
#include "tools/aggregator/report.hpp"

namespace sharp::aggregator {

// Counts bytes, and gives their rate over the last second or two. It needs no timer.
class Meter {
 public:
  explicit Meter(Time now) : older_{now}, newer_{now} {}

  void add(std::size_t in, std::size_t out, Time now) {
    roll(now);
    traffic_.bytes_in += in;
    traffic_.bytes_out += out;
  }

  Traffic read(Time now) {
    roll(now);
    const std::chrono::duration<double> time = now - older_.time;
    const auto bytes = static_cast<double>(total() - older_.bytes);
    traffic_.bytes_per_second =
        time.count() > 0 ? static_cast<std::uint64_t>(bytes / time.count()) : 0;
    return traffic_;
  }

 private:
  static constexpr Duration kPeriod = std::chrono::seconds(1);

  struct Sample {
    Time time;
    std::uint64_t bytes = 0;
  };

  std::uint64_t total() const { return traffic_.bytes_in + traffic_.bytes_out; }

  // All that has been added since the newer sample came within a period of it.
  void roll(Time now) {
    if (now - newer_.time < kPeriod) return;
    older_ = now - newer_.time < 2 * kPeriod ? newer_ : Sample{now - kPeriod, total()};
    newer_ = {now, total()};
  }

  Traffic traffic_;
  Sample older_;
  Sample newer_;
};

}  // namespace sharp::aggregator
