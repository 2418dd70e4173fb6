#pragma once

#include "base/findings.hpp"

namespace sharp::bench::doctor {

// Whether one rank could read another's ordinary memory. It starts two children, since ranks are
// siblings and Yama treats a parent differently, and has one call process_vm_readv on the other.
Finding try_cross_memory_attach();

}  // namespace sharp::bench::doctor
