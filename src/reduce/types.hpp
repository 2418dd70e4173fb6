#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/collective.hpp"

namespace sharp {

// Numbered as in libfabric.
enum class DataType : std::uint8_t {
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float32,
  float64,
  complex64,
  complex128,
  long_double,
  long_double_complex,
  int128,
  uint128,
  float16,
  bfloat16,
  float8_e4m3,
  float8_e5m2,
};

enum class ReduceOp : std::uint8_t {
  // Numbered as in libfabric.
  min,
  max,
  sum,
  prod,
  lor,
  land,
  bor,
  band,
  lxor,
  bxor,
  // On a value and a 32-bit index.
  minloc,
  maxloc,
  // On a value and an index of the same type.
  minloc_alike,
  maxloc_alike,
  // The caller's own.
  user_commutative,
  user_in_order,
};

inline constexpr std::size_t kDataTypes = 20;
inline constexpr std::size_t kReduceOps = 10;  // Those of libfabric.
inline constexpr std::size_t kAllReduceOps = 16;

struct DataTypeInfo {
  std::string_view name;
  std::uint8_t size;
  bool floating;
};

inline constexpr std::array<DataTypeInfo, kDataTypes> kDataTypeInfo = {{
    {"FI_INT8", 1, false},
    {"FI_UINT8", 1, false},
    {"FI_INT16", 2, false},
    {"FI_UINT16", 2, false},
    {"FI_INT32", 4, false},
    {"FI_UINT32", 4, false},
    {"FI_INT64", 8, false},
    {"FI_UINT64", 8, false},
    {"FI_FLOAT", 4, true},
    {"FI_DOUBLE", 8, true},
    {"FI_FLOAT_COMPLEX", 8, true},
    {"FI_DOUBLE_COMPLEX", 16, true},
    {"FI_LONG_DOUBLE", sizeof(long double), true},
    {"FI_LONG_DOUBLE_COMPLEX", 2 * sizeof(long double), true},
    {"FI_INT128", 16, false},
    {"FI_UINT128", 16, false},
    {"FI_FLOAT16", 2, true},
    {"FI_BFLOAT16", 2, true},
    {"FI_FLOAT8_E4M3", 1, true},
    {"FI_FLOAT8_E5M2", 1, true},
}};

constexpr const DataTypeInfo& info(DataType type) {
  return kDataTypeInfo[static_cast<std::size_t>(type)];
}

inline constexpr std::array<std::string_view, kAllReduceOps> kReduceOpNames = {
    "FI_MIN",
    "FI_MAX",
    "FI_SUM",
    "FI_PROD",
    "FI_LOR",
    "FI_LAND",
    "FI_BOR",
    "FI_BAND",
    "FI_LXOR",
    "FI_BXOR",
    "SHARP_MINLOC",
    "SHARP_MAXLOC",
    "SHARP_MINLOC on a floating index",
    "SHARP_MAXLOC on a floating index",
    "a commutative user op",
    "a non-commutative user op"};

constexpr std::string_view name(ReduceOp op) {
  return kReduceOpNames[static_cast<std::size_t>(op)];
}

constexpr bool is_user(ReduceOp op) {
  return op >= ReduceOp::user_commutative;
}

// Its public number: an fi_op or a sharp_reduce_op.
constexpr std::uint8_t code(ReduceOp op) {
  using enum ReduceOp;
  if (op == minloc || op == minloc_alike) return kFirstExtension;
  if (op == maxloc || op == maxloc_alike) return kFirstExtension + 1;
  return is_user(op) ? std::uint8_t{kFirstExtension + 2} : static_cast<std::uint8_t>(op);
}

constexpr bool is_logical(ReduceOp op) {
  return op == ReduceOp::lor || op == ReduceOp::land || op == ReduceOp::lxor;
}

constexpr bool is_bitwise(ReduceOp op) {
  return op == ReduceOp::bor || op == ReduceOp::band || op == ReduceOp::bxor;
}

constexpr bool needs_order(ReduceOp op) {
  return op == ReduceOp::min || op == ReduceOp::max;
}

}  // namespace sharp
