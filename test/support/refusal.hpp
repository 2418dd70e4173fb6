#pragma once

#include <string>

#include "support/catch.hpp"
#include "support/process_state.hpp"

namespace sharp::test {

// The call must return -code, and log one line that has `words` in it.
template <class Action>
void check_refusal(int code, const std::string& words, Action action) {
  ssize_t result = 0;
  const std::vector<std::string> log = log_of([&] { result = action(); });
  CAPTURE(words, log);
  CHECK(result == -code);
  REQUIRE(log.size() == 1);
  CHECK_THAT(log[0], contains("sharp") && contains(words));
}

}  // namespace sharp::test
