#pragma once

#include <string>

#include "support/catch.hpp"
#include "support/process_state.hpp"

namespace sharp::test {

inline std::string& logged_refusals() {
  static std::string lines;
  return lines;
}

// The call must return -code, and log one line that has `words` in it. The provider does not repeat
// itself, so it may instead have logged that line for an earlier check.
template <class Action>
void check_refusal(int code, const std::string& words, Action action) {
  ssize_t result = 0;
  const std::vector<std::string> log = log_of([&] { result = action(); });
  CAPTURE(words, log);
  CHECK(result == -code);
  REQUIRE(log.size() <= 1);
  std::string& lines = logged_refusals();
  if (!log.empty()) lines += log[0] + '\n';
  CHECK_THAT(log.empty() ? lines : log[0], contains("sharp") && contains(words));
}

}  // namespace sharp::test
