#include <hwy/targets.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "support/catch.hpp"

namespace sharp::test {
namespace {

// The other tests of kernels run each of these sets. `./dev arm` names the best that its emulated
// processor should get, so that they cannot pass on fewer.
TEST_CASE("the kernels have vector instructions", "[kernels]") {
  const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  const std::string best = hwy::TargetName(targets.front());
  if (const char* expected = std::getenv("SHARP_TEST_KERNELS")) {  // NOLINT(concurrency-mt-unsafe)
    CHECK(best == expected);
  }
  CHECK((targets.front() & (HWY_SCALAR | HWY_EMU128)) == 0);
}

}  // namespace
}  // namespace sharp::test
