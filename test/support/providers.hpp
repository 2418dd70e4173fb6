#pragma once

#include <rdma/fabric.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace sharp::test {

// The provider whose RDM endpoint runs straight on TCP.
inline const char* plain_tcp() {
  return fi_version() < FI_VERSION(1, 18) ? "net" : "tcp";
}

// 1.17's net leaks a fi_info for each endpoint. Keep one of these alive in the tests that use it.
#ifdef __SANITIZE_ADDRESS__
using IgnoreLeaks = __lsan::ScopedDisabler;
#else
struct IgnoreLeaks {};
#endif

}  // namespace sharp::test
