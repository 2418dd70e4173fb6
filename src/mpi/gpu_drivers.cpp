#include "mpi/gpu_drivers.hpp"

#include <dlfcn.h>

#include <string>
#include <vector>

#include "mpi/library.hpp"

namespace sharp::mpi {
namespace {

// How many libraries the process has ever loaded.
unsigned long long count_loads() {
  unsigned long long loads = 0;
  const auto read_first = [](dl_phdr_info* object, std::size_t /*size*/, void* count) {
    *static_cast<unsigned long long*>(count) = object->dlpi_adds;
    return 1;
  };
  ::dl_iterate_phdr(read_first, &loads);
  return loads;
}

}  // namespace

DeviceMemory GpuDrivers::survey() {
  if (SharedLibrary::is_loaded("libhsa-runtime64.so.1") ||
      SharedLibrary::is_loaded("libze_loader.so.1")) {
    return DeviceMemory::any;
  }
  if (!SharedLibrary::is_loaded(cuda::kDriver)) return DeviceMemory::none;
  return find_cuda() != nullptr ? DeviceMemory::cuda : DeviceMemory::any;
}

// The driver is looked for after the last library is known, so that one which another thread loads
// meanwhile is either found or comes later in the list.
void GpuDrivers::watch() {
  if (successor_ == &no_library_) return;
  const std::vector<std::string> loaded = list_loaded_libraries();
  void* handle = loaded.empty() ? nullptr : SharedLibrary::open_if_loaded(loaded.back().c_str());
  link_map* last = nullptr;
  if (handle != nullptr && ::dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&last)) == 0 &&
      find_cuda() == nullptr) {
    successor_ = &last->l_next;
  }
}

const cuda::Api* GpuDrivers::find_cuda() {
  static constinit std::atomic<const cuda::Api*> found = nullptr;
  static constinit std::atomic<unsigned long long> loads_without_it = 0;
  if (const cuda::Api* api = found.load(std::memory_order_acquire)) return api;
  const unsigned long long loads = count_loads();
  if (loads == loads_without_it.load(std::memory_order_relaxed)) return nullptr;
  try {
    if (SharedLibrary::is_loaded(cuda::kDriver)) {
      static const cuda::Api api{SharedLibrary(cuda::kDriver)};
      return found = &api;
    }
  } catch (const Error&) {  // NOLINT(*-empty-catch): a driver that is too old counts as none.
  }
  loads_without_it.store(loads, std::memory_order_relaxed);
  return nullptr;
}

}  // namespace sharp::mpi
