#pragma once

#include <rdma/fabric.h>

namespace sharp::test {

// The provider whose RDM endpoint runs straight on TCP.
inline const char* plain_tcp() {
  return fi_version() < FI_VERSION(1, 18) ? "net" : "tcp";
}

}  // namespace sharp::test
