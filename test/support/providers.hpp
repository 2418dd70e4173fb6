#pragma once

#include <rdma/fabric.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "support/sanitizers.hpp"

#if SHARP_HAS_ASAN
#include <sanitizer/lsan_interface.h>
#endif

namespace sharp::test {

// The provider whose RDM endpoint runs straight on TCP.
inline const char* plain_tcp() {
  return fi_version() < FI_VERSION(1, 18) ? "net" : "tcp";
}

// The lanes to run the collective tests on: verbs if SHARP_TEST_RDMA is set, and otherwise those
// that need no hardware.
inline std::vector<std::string> lanes_under_test(bool across_hosts = false) {
  if (std::getenv("SHARP_TEST_RDMA") != nullptr) return {"verbs"};  // NOLINT(*-mt-unsafe)
  std::vector<std::string> lanes{"peer"};
  if (!across_hosts) lanes.emplace_back("shm");
  if (SHARP_HAVE_UCX != 0) lanes.emplace_back("ucx");
  return lanes;
}

// 1.17's net leaks a fi_info for each endpoint. Keep one of these alive in the tests that use it.
#if SHARP_HAS_ASAN
using IgnoreLeaks = __lsan::ScopedDisabler;
#else
struct IgnoreLeaks {};
#endif

}  // namespace sharp::test
