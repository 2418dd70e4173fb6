// Holds our declarations of CUDA's driver API against cuda.h. Compiling it is the test.

#include <cuda.h>

#include <type_traits>

#include "cuda_stand_in.hpp"

namespace sharp::cuda {
namespace {

// Our name for one of CUDA's types.
template <class T>
struct Ours {
  using Type = T;
};
template <class T>
  requires std::is_enum_v<T>
struct Ours<T> {
  using Type = std::underlying_type_t<T>;
};
template <class T>
struct Ours<T*> {
  using Type = typename Ours<T>::Type*;
};
template <>
struct Ours<CUcontext> {
  using Type = Context;
};
template <>
struct Ours<CUstream> {
  using Type = Stream;
};
template <>
struct Ours<const CUDA_MEMCPY2D*> {
  using Type = const Copy2D*;
};
template <>
struct Ours<const CUmemAllocationProp*> {
  using Type = const AllocationProperties*;
};
template <>
struct Ours<const CUmemAccessDesc*> {
  using Type = const AccessRights*;
};
template <class... Parameters>
struct Ours<CUresult(Parameters...)> {
  using Type = Ours<CUresult>::Type(typename Ours<Parameters>::Type...);
};

#define SAME_FUNCTION(name, ...) \
  static_assert(std::is_same_v<Ours<decltype(::name)>::Type, Result(__VA_ARGS__)>);
SHARP_FOR_CUDA_FUNCTIONS(SAME_FUNCTION)
SHARP_FOR_CUDA_TEST_FUNCTIONS(SAME_FUNCTION)

static_assert(kSuccess == CUDA_SUCCESS);
static_assert(kInvalidValue == CUDA_ERROR_INVALID_VALUE);
static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kInvalidDevice == CUDA_ERROR_INVALID_DEVICE);
static_assert(kInvalidContext == CUDA_ERROR_INVALID_CONTEXT);
static_assert(kIllegalAddress == CUDA_ERROR_ILLEGAL_ADDRESS);
static_assert(kAlreadyRegistered == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
static_assert(kContext == CU_POINTER_ATTRIBUTE_CONTEXT);
static_assert(kMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(kIsManaged == CU_POINTER_ATTRIBUTE_IS_MANAGED);
static_assert(kDeviceOrdinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(kRangeStart == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
static_assert(kRangeSize == CU_POINTER_ATTRIBUTE_RANGE_SIZE);
static_assert(kHostMemory == CU_MEMORYTYPE_HOST);
static_assert(kDeviceMemory == CU_MEMORYTYPE_DEVICE);
static_assert(kUnifiedMemory == CU_MEMORYTYPE_UNIFIED);
static_assert(kRegisterPortable == CU_MEMHOSTREGISTER_PORTABLE);
static_assert(kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(kAttachGlobal == CU_MEM_ATTACH_GLOBAL);

// The macro casts a number to a pointer, which is no constant expression. This skips the cast.
#define CUstream std::uintptr_t  // NOLINT(readability-identifier-naming)
static_assert(kPerThreadStream == CU_STREAM_PER_THREAD);
#undef CUstream

#define SAME_FIELD(ours, theirs)                                             \
  static_assert(offsetof(Copy2D, ours) == offsetof(CUDA_MEMCPY2D, theirs) && \
                sizeof(std::declval<Copy2D>().ours) == sizeof(CUDA_MEMCPY2D::theirs))
SAME_FIELD(from.memory_type, srcMemoryType);
SAME_FIELD(from.address, srcDevice);
SAME_FIELD(from.pitch, srcPitch);
SAME_FIELD(to.memory_type, dstMemoryType);
SAME_FIELD(to.address, dstDevice);
SAME_FIELD(to.pitch, dstPitch);
SAME_FIELD(width, WidthInBytes);
SAME_FIELD(height, Height);
static_assert(sizeof(Copy2D) == sizeof(CUDA_MEMCPY2D));

static_assert(Location().type == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(AllocationProperties().type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(AccessRights().flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(offsetof(AllocationProperties, location) == offsetof(CUmemAllocationProp, location));
static_assert(sizeof(AllocationProperties) == sizeof(CUmemAllocationProp));
static_assert(sizeof(AccessRights) == sizeof(CUmemAccessDesc));

}  // namespace
}  // namespace sharp::cuda
