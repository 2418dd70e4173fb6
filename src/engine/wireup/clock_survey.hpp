#pragma once

#include <cstdint>
#include <map>

#include "base/platform.hpp"
#include "engine/wireup/exchange.hpp"

namespace sharp {

// The part of a join that lets a reader of traces align the members' clocks. Time stamps go round
// the group both ways, a few times, so that each member has the least delay from the members 1, 2,
// 4... places away, and they have the least from it: see sharp_trace_clock.
class ClockSurvey {
 public:
  // Returns whether it is done. Throws as Exchange::step does.
  bool advance(Exchange& exchange, Platform& platform) {
    for (; passes_ < kPasses; ++passes_, in_pass_ = false) {
      if (!std::exchange(in_pass_, true)) exchange.begin_pass(passes_ % 2 == 1);
      while (!exchange.pass_done()) {
        const Rank from = exchange.source();
        if (!exchange.step(bytes_of(nanoseconds(platform.now())),
                           std::as_writable_bytes(std::span(&stamp_, 1)))) {
          return false;
        }
        const auto delay = static_cast<std::int64_t>(nanoseconds(platform.now()) - stamp_);
        std::int64_t& least = least_delays_.try_emplace(from, delay).first->second;
        least = std::min(least, delay);
      }
    }
    return true;
  }

  const std::map<Rank, std::int64_t>& least_delays() const { return least_delays_; }

 private:
  // The first ones are slowed by making connections, and by members that have come late.
  static constexpr std::uint32_t kPasses = 16;

  std::uint32_t passes_ = 0;
  bool in_pass_ = false;
  std::uint64_t stamp_ = 0;
  std::map<Rank, std::int64_t> least_delays_;
};

}  // namespace sharp
