#pragma once

#include <chrono>
#include <cstddef>

#include "client/completion.hpp"

namespace sharp::client {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// A time limit that starts at the first reading of the clock. A caller that is being timed reads
// the clock only once in many polls, so that a short wait never pays for it.
class Deadline {
 public:
  explicit Deadline(Seconds limit, std::size_t polls_per_reading = 1)
      : limit_(limit), polls_per_reading_(polls_per_reading) {}

  bool has_passed() {
    if (++polls_ < polls_per_reading_) return false;
    polls_ = 0;
    if (start_ == Clock::time_point()) start_ = Clock::now();
    return Clock::now() - start_ > limit_;
  }

 private:
  Seconds limit_;
  std::size_t polls_per_reading_;
  std::size_t polls_ = 0;
  Clock::time_point start_;
};

struct NoDeadline {
  static bool has_passed() { return false; }
};

// Calls `poll` until `is_done` returns true. Returns false if the deadline passes first. `poll`
// makes progress, and may give up by throwing.
[[gnu::always_inline]] inline bool poll_until(auto&& is_done, auto&& poll, auto&& deadline) {
  for (; !is_done(); poll()) {
    if (deadline.has_passed()) return false;
  }
  return true;
}

[[gnu::always_inline]] inline bool wait(const Completion& operation, auto&& poll, auto&& deadline) {
  return poll_until([&] { return operation.is_done(); }, poll, deadline);
}

}  // namespace sharp::client
