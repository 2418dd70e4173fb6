#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

// What NCCL expects of a network plugin, in versions 8 to 12 of its interface. No package ships
// these declarations. test/nccl/layout_test.cpp holds them against the offsets in NCCL's headers.
namespace sharp::nccl {

// NOLINTBEGIN(performance-enum-size)
enum class Result : int {
  success = 0,
  system_error = 2,
  internal_error = 3,
  invalid_argument = 4,
  remote_error = 6,
};

enum class DataType : int {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
  float8_e4m3,
  float8_e5m2,
};

enum class ReduceOp : int { sum, product, max, min, average };
enum class LogLevel : int { warn = 2, info = 3 };
// NOLINTEND(performance-enum-size)

using Logger = void (*)(LogLevel level, unsigned long subsystems, const char* file, int line,
                        const char* format, ...);

inline constexpr unsigned long kInitAndNetSubsystems = 0x11;
inline constexpr std::size_t kHandleSize = 128;
inline constexpr int kHostPointer = 1;

// The place of a field that a version lacks. Each needs a type of its own to take no room.
template <int Tag>
struct Absent {};

template <bool Present, class Field, int Tag>
using If = std::conditional_t<Present, Field, Absent<Tag>>;

#define SHARP_FIELD_IF(present, name, ...) \
  [[no_unique_address]] If<(present), __VA_ARGS__, __LINE__> name {}

template <int Version>
struct Parts {
  int count = 0;
  std::array<int, (Version >= 12 ? 8 : 4)> devices{};
};

template <int Version>
struct Properties {
  const char* name = nullptr;
  const char* pci_path = nullptr;
  std::uint64_t guid = 0;
  int pointer_kinds = 0;
  int registration_is_global = 0;
  SHARP_FIELD_IF(Version >= 9, forces_flush, int);
  int megabits = 0;
  int port = 0;
  float latency = 0;
  int max_connections = 0;
  int max_grouped_receives = 0;
  int offload_kind = 0;
  int offload_version = 0;
  SHARP_FIELD_IF(Version >= 9, parts, Parts<Version>);  // Of a virtual device.
  SHARP_FIELD_IF(Version >= 9, max_message, std::size_t);
  SHARP_FIELD_IF(Version >= 9, max_collective, std::size_t);
  SHARP_FIELD_IF(Version >= 11, max_multi_request, int);
  SHARP_FIELD_IF(Version >= 12, rail, std::int16_t);
  SHARP_FIELD_IF(Version >= 12, plane, std::int16_t);
};

template <int Version>
using Size = std::conditional_t<(Version >= 9), std::size_t, int>;

template <int Version>
struct Piece {
  void* registration;
  void* address;
  std::conditional_t<(Version >= 9), std::size_t, std::uint32_t> size;
};

// A function whose parameters changed with versions 10 and 11.
template <int Version, class Before10, class In10, class From11>
using ByVersion =
    std::conditional_t<(Version < 10), Before10, std::conditional_t<Version == 10, In10, From11>>*;

template <int Version>
using Listen = ByVersion<Version, Result(int device, void* handle, void** listener),
                         Result(int device, void* handle, void** listener),
                         Result(void* context, int device, void* handle, void** listener)>;

// Entries that sharp leaves null have no type here.
template <int Version>
struct Net {
  const char* name;
  ByVersion<Version, Result(Logger), Result(Logger, void* profiler),
            Result(void** context, std::uint64_t id, void* config, Logger, void* profiler)>
      init;
  Result (*devices)(int* count);
  Result (*get_properties)(int device, Properties<Version>* properties);
  Listen<Version> listen;
  ByVersion<Version, Result(int device, void* handle, void** sender, void** offload),
            Result(int device, void* config, void* handle, void** sender, void** offload),
            Result(void* context, int device, void* handle, void** sender, void** offload)>
      connect;
  Result (*accept)(void* listener, void** receiver, void** offload);
  Result (*register_memory)(void* comm, void* data, std::size_t size, int kind, void** region);
  void* register_dma_buf;
  Result (*deregister_memory)(void* comm, void* region);
  std::conditional_t<(Version < 10),
                     Result (*)(void* sender, void* data, Size<Version> size, int tag, void* region,
                                void** request),
                     Result (*)(void* sender, void* data, std::size_t size, int tag, void* region,
                                void* profile, void** request)>
      send;
  std::conditional_t<(Version < 10),
                     Result (*)(void* receiver, int count, void** data, Size<Version>* sizes,
                                int* tags, void** regions, void** request),
                     Result (*)(void* receiver, int count, void** data, std::size_t* sizes,
                                int* tags, void** regions, void** profiles, void** request)>
      receive;
  Result (*flush)(void* receiver, int count, void** data, int* sizes, void** regions,
                  void** request);
  Result (*test)(void* request, int* done, int* sizes);
  Result (*close_sender)(void* sender);
  Result (*close_receiver)(void* receiver);
  Result (*close_listener)(void* listener);
  void* get_device_region;
  void* receive_consumed;
  SHARP_FIELD_IF(Version >= 9, make_virtual_device, void*);
  SHARP_FIELD_IF(Version >= 11, finalize, Result (*)(void* context));
  SHARP_FIELD_IF(Version >= 11, set_attributes, Result (*)(void* context, void* attributes));
};

template <int Version>
struct CollNet {
  const char* name;
  ByVersion<Version, Result(Logger), Result(Logger),
            Result(void** context, std::uint64_t id, Logger)>
      init;
  Result (*devices)(int* count);
  Result (*get_properties)(int device, Properties<Version>* properties);
  Listen<Version> listen;
  Result (*connect)(void** handles, int ranks, int rank, void* listener, void** group);
  Result (*can_reduce)(DataType type, ReduceOp op, int* supported);
  Result (*register_memory)(void* group, void* data, std::size_t size, int kind, void** region);
  void* register_dma_buf;
  Result (*deregister_memory)(void* group, void* region);
  Result (*allreduce)(void* group, void* input, void* output, Size<Version> count, DataType type,
                      ReduceOp op, void* input_region, void* output_region, void** request);
  Result (*allgather)(void* group, void* input, int count, Piece<Version>* outputs,
                      std::size_t rank_size, std::size_t window_offset, std::size_t window_size,
                      void* input_region, void** request);
  Result (*reduce_scatter)(void* group, int count, Piece<Version>* inputs, void* output,
                           std::size_t rank_size, std::size_t window_offset,
                           std::size_t window_size, DataType type, ReduceOp op, void* output_region,
                           void** request);
  Result (*flush)(void* group, void* data, int size, void* region, void** request);
  Result (*test)(void* request, int* done, int* size);
  Result (*close_group)(void* group);
  Result (*close_listener)(void* listener);
  SHARP_FIELD_IF(Version >= 9, make_virtual_device, void*);
  SHARP_FIELD_IF(Version >= 11, finalize, Result (*)(void* context));
};

}  // namespace sharp::nccl
