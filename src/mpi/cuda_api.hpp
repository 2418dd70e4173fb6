#pragma once

#include <cstddef>
#include <cstdint>

#include "base/shared_library.hpp"

// The part of CUDA's driver API that the interposer uses, so that it builds without CUDA. Where
// cuda.h is installed, test/mpi/cuda_declarations.cpp holds this against it.
namespace sharp::cuda {

inline constexpr const char* kDriver = "libcuda.so.1";

using Result = unsigned;
inline constexpr Result kSuccess = 0;
inline constexpr Result kNotInitialized = 3;

using Attribute = unsigned;
inline constexpr Attribute kContext = 1;
inline constexpr Attribute kMemoryType = 2;
inline constexpr Attribute kIsManaged = 8;
inline constexpr Attribute kDeviceOrdinal = 9;
inline constexpr Attribute kRangeStart = 11;
inline constexpr Attribute kRangeSize = 12;

// Values of kMemoryType.
inline constexpr unsigned kDeviceMemory = 2;
inline constexpr unsigned kUnifiedMemory = 4;

inline constexpr unsigned kRegisterPortable = 1;
inline constexpr unsigned kNonBlockingStream = 1;

using Address = unsigned long long;
using Device = int;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
inline constexpr std::uintptr_t kPerThreadStream = 2;

// CUDA_MEMCPY2D.
struct Copy2D {
  struct End {
    std::size_t x = 0;
    std::size_t y = 0;
    unsigned memory_type = kUnifiedMemory;
    const void* host = nullptr;
    Address address = 0;
    const void* array = nullptr;
    std::size_t pitch = 0;
  };

  End from;
  End to;
  std::size_t width;
  std::size_t height;
};

inline Address address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

// Applies a macro to each function's symbol and parameters. All are in CUDA 11 and later.
// clang-format off
#define SHARP_FOR_CUDA_FUNCTIONS(apply)                                \
  apply(cuCtxGetCurrent, Context*)                                     \
  apply(cuCtxPopCurrent_v2, Context*)                                  \
  apply(cuCtxPushCurrent_v2, Context)                                  \
  apply(cuDeviceGet, Device*, int)                                     \
  apply(cuDevicePrimaryCtxGetState, Device, unsigned*, int*)           \
  apply(cuDevicePrimaryCtxRelease_v2, Device)                          \
  apply(cuDevicePrimaryCtxRetain, Context*, Device)                    \
  apply(cuGetErrorName, Result, const char**)                          \
  apply(cuMemHostRegister_v2, void*, std::size_t, unsigned)            \
  apply(cuMemcpy2DAsync_v2, const Copy2D*, Stream)                     \
  apply(cuMemcpyAsync, Address, Address, std::size_t, Stream)          \
  apply(cuPointerGetAttributes, unsigned, Attribute*, void**, Address) \
  apply(cuStreamCreate, Stream*, unsigned)                             \
  apply(cuStreamDestroy_v2, Stream)                                    \
  apply(cuStreamSynchronize, Stream)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARP_CUDA_MEMBER(name, ...) \
  Result (*name)(__VA_ARGS__) = library.find<Result (*)(__VA_ARGS__)>(#name);
// NOLINTEND(bugprone-macro-parentheses)

// The functions of a driver. Throws Error if it lacks one.
struct Api {
  explicit Api(const SharedLibrary& driver) : library(driver) {}

  SharedLibrary library;
  SHARP_FOR_CUDA_FUNCTIONS(SHARP_CUDA_MEMBER)
};

}  // namespace sharp::cuda
