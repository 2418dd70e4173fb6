#pragma once

#include <chrono>
#include <stdexcept>

namespace sharp::test {

// Polls until `done`. The limit only turns a hang into a failure.
template <class Poll, class Done>
void poll_until(Poll&& poll, const Done& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("the test hangs");
    poll();
  }
}

}  // namespace sharp::test
