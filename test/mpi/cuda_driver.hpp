#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "mpi/cuda_api.hpp"

// What the tests ask of CUDA's driver, which may be the real one or the stand-in.
namespace sharp::cuda {

inline constexpr unsigned kAttachGlobal = 1;

using Handle = unsigned long long;
using LongFlags = unsigned long long;

// CUmemLocation, CUmemAllocationProp and CUmemAccessDesc, for ordinary memory of device 0.
struct Location {
  unsigned type = 1;
  Device device = 0;
};
struct AllocationProperties {
  unsigned type = 1;
  unsigned handle_types = 0;
  Location location;
  void* metadata = nullptr;
  std::uint64_t flags = 0;
};
struct AccessRights {
  Location location;
  unsigned flags = 3;
};

// clang-format off
#define SHARP_FOR_CUDA_TEST_FUNCTIONS(apply)                                              \
  apply(cuCtxSetCurrent, Context)                                                         \
  apply(cuDevicePrimaryCtxReset_v2, Device)                                               \
  apply(cuInit, unsigned)                                                                 \
  apply(cuLaunchHostFunc, Stream, void (*)(void*), void*)                                 \
  apply(cuMemAddressFree, Address, std::size_t)                                           \
  apply(cuMemAddressReserve, Address*, std::size_t, std::size_t, Address, LongFlags)      \
  apply(cuMemAllocAsync, Address*, std::size_t, Stream)                                   \
  apply(cuMemAllocManaged, Address*, std::size_t, unsigned)                               \
  apply(cuMemAlloc_v2, Address*, std::size_t)                                             \
  apply(cuMemCreate, Handle*, std::size_t, const AllocationProperties*, LongFlags)        \
  apply(cuMemFreeHost, void*)                                                             \
  apply(cuMemFree_v2, Address)                                                            \
  apply(cuMemHostAlloc, void**, std::size_t, unsigned)                                    \
  apply(cuMemMap, Address, std::size_t, std::size_t, Handle, LongFlags)                   \
  apply(cuMemRelease, Handle)                                                             \
  apply(cuMemSetAccess, Address, std::size_t, const AccessRights*, std::size_t)           \
  apply(cuMemUnmap, Address, std::size_t)                                                 \
  apply(cuMemcpy, Address, Address, std::size_t)
// clang-format on

// Throws std::runtime_error.
inline void succeed(Result result, const std::string& function) {
  if (result == kSuccess) return;
  throw std::runtime_error(function + " returned " + std::to_string(result));
}

// Loads the driver, or the file that SHARP_TEST_CUDA names. Throws std::runtime_error.
inline SharedLibrary load_driver() {
  const char* file = std::getenv("SHARP_TEST_CUDA");  // NOLINT(*-mt-unsafe)
  return SharedLibrary(file != nullptr ? file : kDriver);
}

struct Driver : Api {
  Driver() : Api(load_driver()) {
    succeed(cuInit(0), "cuInit");
    use_device(0);
  }

  // As cudaSetDevice.
  void use_device(Device device) const {
    Context context = nullptr;
    succeed(cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
    succeed(cuCtxSetCurrent(context), "cuCtxSetCurrent");
  }

  SHARP_FOR_CUDA_TEST_FUNCTIONS(SHARP_CUDA_MEMBER)
};

// The first call loads it.
inline const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

enum class Memory : std::uint8_t { host, device, pool, mapped, managed, pinned };

// Any kind of memory but `host`, from the current context. A mapped one is on device 0, and has at
// most 2 MiB. It throws std::runtime_error.
class Buffer {
 public:
  Buffer(Memory memory, std::size_t size) : api_(&driver()), memory_(memory), size_(size) {
    if (memory == Memory::mapped) {
      map();
      return;
    }
    Address address = 0;
    succeed(memory == Memory::pinned    ? api_->cuMemHostAlloc(&data_, size, 0)
            : memory == Memory::managed ? api_->cuMemAllocManaged(&address, size, kAttachGlobal)
            : memory == Memory::pool    ? api_->cuMemAllocAsync(&address, size, nullptr)
                                        : api_->cuMemAlloc_v2(&address, size),
            "an allocation");
    if (address != 0) data_ = reinterpret_cast<void*>(address);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (memory_ == Memory::mapped) {
      api_->cuMemUnmap(address_of(data_), kMapping);
      api_->cuMemAddressFree(address_of(data_), kMapping);
    } else {
      memory_ == Memory::pinned ? api_->cuMemFreeHost(data_)
                                : api_->cuMemFree_v2(address_of(data_));
    }
  }

  void* data() const { return data_; }
  std::size_t size() const { return size_; }
  void write(const void* from) const {
    copy(data_, from);
    succeed(api_->cuStreamSynchronize(nullptr), "cuStreamSynchronize");
  }
  void read(void* to) const { copy(to, data_); }

 private:
  static constexpr std::size_t kMapping = 2 << 20;  // The granularity of cuMemMap.

  void map() {
    const AllocationProperties properties;
    const AccessRights rights;
    Address address = 0;
    Handle handle = 0;
    succeed(api_->cuMemAddressReserve(&address, kMapping, 0, 0, 0), "cuMemAddressReserve");
    succeed(api_->cuMemCreate(&handle, kMapping, &properties, 0), "cuMemCreate");
    succeed(api_->cuMemMap(address, kMapping, 0, handle, 0), "cuMemMap");
    succeed(api_->cuMemRelease(handle), "cuMemRelease");
    succeed(api_->cuMemSetAccess(address, kMapping, &rights, 1), "cuMemSetAccess");
    data_ = reinterpret_cast<void*>(address);
  }
  void copy(void* to, const void* from) const {
    succeed(api_->cuMemcpy(address_of(to), address_of(from), size_), "cuMemcpy");
  }

  const Driver* api_;
  Memory memory_;
  std::size_t size_;
  void* data_ = nullptr;
};

}  // namespace sharp::cuda
