#include "mpi/device_memory.hpp"

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace sharp::mpi {

bool has_gpu_driver() {
  constexpr std::array kDrivers{"libcuda.so.1", "libhsa-runtime64.so.1", "libze_loader.so.1"};
  return std::ranges::any_of(kDrivers, [](const char* driver) {
    return ::dlopen(driver, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  });
}

// Drivers reserve the addresses of device memory without access, or map the device there. The
// kernel refuses to copy from either.
bool is_host_memory(const void* address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{const_cast<void*>(address), 1};  // NOLINT(*-const-cast): it is only read.
  return ::process_vm_readv(::getpid(), &to, 1, &from, 1, 0) == 1;
}

}  // namespace sharp::mpi
