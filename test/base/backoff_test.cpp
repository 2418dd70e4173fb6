#include "base/backoff.hpp"

#include "support/catch.hpp"
#include "support/fake_platform.hpp"

namespace sharp::test {
namespace {

TEST_CASE("waiting spins on a core of its own, and yields on a crowded one", "[backoff]") {
  FakePlatform platform;
  Backoff backoff(platform);
  const auto yields_in_1000_polls = [&](bool crowded) {
    int yields = 0;
    for (int poll = 0; poll < 1000; ++poll) {
      if (!backoff.should_yield()) continue;
      ++yields;
      if (crowded) ++platform.preempted;
    }
    return yields;
  };

  CHECK(yields_in_1000_polls(false) < 5);
  ++platform.preempted;
  CHECK(yields_in_1000_polls(false) < 5);
  yields_in_1000_polls(true);
  CHECK(yields_in_1000_polls(true) == 1000);
  yields_in_1000_polls(false);
  CHECK(yields_in_1000_polls(false) < 5);
}

}  // namespace
}  // namespace sharp::test
