#include "workload.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace sharp::bench {
namespace {

// A prime, so that data which lands a block or a chunk away from its place does not fit there.
constexpr std::size_t kPeriod = 1021;

template <class T>
void encode(std::byte* to, std::uint32_t value) {
  const auto element = static_cast<T>(value);
  std::memcpy(to, &element, sizeof element);
}

template <int kMantissa, std::uint32_t kBias>
void encode_16_bit_float(std::byte* to, std::uint32_t value) {
  const auto wide = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  encode<std::uint16_t>(to, value == 0 ? 0 : (wide - ((127 - kBias) << 23)) >> (23 - kMantissa));
}

struct Type {
  std::string_view name;
  int datatype;
  std::size_t size;
  void (*encode)(std::byte*, std::uint32_t);
};

constexpr auto kTypes = std::to_array<Type>({
    {"int8", FI_INT8, 1, encode<std::int8_t>},
    {"int16", FI_INT16, 2, encode<std::int16_t>},
    {"int32", FI_INT32, 4, encode<std::int32_t>},
    {"uint32", FI_UINT32, 4, encode<std::uint32_t>},
    {"int64", FI_INT64, 8, encode<std::int64_t>},
    {"float", FI_FLOAT, 4, encode<float>},
    {"double", FI_DOUBLE, 8, encode<double>},
    // Only the headers of libfabric 2.x name these.
    {"float16", FI_UINT128 + 1, 2, encode_16_bit_float<10, 15>},
    {"bfloat16", FI_UINT128 + 2, 2, encode_16_bit_float<7, 127>},
});

const Type& type_named(const std::string& name) {
  return *std::ranges::find(kTypes, name, &Type::name);
}

// At most 8 ranks give an element more than 0, so that no sum passes 127, which all types can hold.
std::uint32_t contribution(std::size_t rank, std::size_t ranks, std::size_t position) {
  if ((rank + position) % ranks >= 8) return 0;
  return static_cast<std::uint32_t>(1 +
                                    ((position + 1) * (position + 2 * rank + 1) % kPeriod) % 15);
}

std::uint32_t reduction(fi_op op, std::size_t ranks, std::size_t position) {
  std::uint32_t result = contribution(0, ranks, position);
  for (std::size_t rank = 1; rank < ranks; ++rank) {
    const std::uint32_t value = contribution(rank, ranks, position);
    if (op == FI_SUM) result += value;
    if (op == FI_MIN) result = std::min(result, value);
    if (op == FI_MAX) result = std::max(result, value);
  }
  return result;
}

fi_op op_named(const std::string& name) {
  if (name == "min") return FI_MIN;
  return name == "max" ? FI_MAX : FI_SUM;
}

}  // namespace

std::vector<std::string> type_names() {
  std::vector<std::string> names;
  names.reserve(kTypes.size());
  for (const Type& type : kTypes) names.emplace_back(type.name);
  return names;
}

std::size_t element_size(const std::string& type) {
  return type_named(type).size;
}

Workload::Workload(const Options& options)
    : datatype_(static_cast<fi_datatype>(type_named(options.type).datatype)),
      op_(op_named(options.op)),
      element_size_(element_size(options.type)),
      input_(2 * kPeriod * element_size_),
      result_(input_.size()) {
  const Type& type = type_named(options.type);
  for (std::size_t i = 0; i < 2 * kPeriod; ++i) {
    type.encode(&input_[i * element_size_], contribution(options.rank, options.ranks, i % kPeriod));
    type.encode(&result_[i * element_size_], reduction(op_, options.ranks, i % kPeriod));
  }
}

std::span<const std::byte> Workload::window(const std::vector<std::byte>& pattern,
                                            std::size_t call) const {
  return std::span(pattern).subspan(call % kPeriod * element_size_, kPeriod * element_size_);
}

void Workload::fill(std::span<std::byte> input, std::size_t call) const {
  const std::span period = window(input_, call);
  for (std::size_t at = 0; at < input.size(); at += period.size()) {
    std::memcpy(&input[at], period.data(), std::min(period.size(), input.size() - at));
  }
}

std::optional<std::size_t> Workload::find_error(std::span<const std::byte> result,
                                                std::size_t call) const {
  const std::span period = window(result_, call);
  for (std::size_t at = 0; at < result.size(); at += period.size()) {
    const std::span piece = result.subspan(at, std::min(period.size(), result.size() - at));
    if (std::memcmp(piece.data(), period.data(), piece.size()) == 0) continue;
    return elements(
        at + static_cast<std::size_t>(std::ranges::mismatch(piece, period).in1 - piece.begin()));
  }
  return std::nullopt;
}

}  // namespace sharp::bench
