#include "reduce/pair_kernels.hpp"

#include <cmath>
#include <concepts>
#include <cstring>

#include "base/bytes.hpp"

namespace sharp {
namespace {

template <class Value, class Index>
struct Pair {
  Value value;
  Index index;
};

template <bool IsMax, class Value, class Index>
bool beats(const std::byte* challenger, const std::byte* holder) {
  using Element = Pair<Value, Index>;
  const auto a = load<Value>(challenger);
  const auto b = load<Value>(holder);
  const bool is_earlier = load<Index>(challenger + offsetof(Element, index)) <
                          load<Index>(holder + offsetof(Element, index));
  if constexpr (std::floating_point<Value>) {
    if (std::isunordered(a, b)) [[unlikely]] {
      return std::isnan(a) && (!std::isnan(b) || is_earlier);
    }
  }
  // The winner is as good as random, so a branch on it would be mispredicted half the time.
  return (unsigned{IsMax ? a > b : a < b} | (unsigned{a == b} & unsigned{is_earlier})) != 0;
}

template <bool IsMax, class Value, class Index>
void locate(std::byte* out, std::span<const std::byte* const> in, std::size_t count,
            std::byte* second_out) {
  constexpr std::size_t kSize = sizeof(Pair<Value, Index>);
  for (std::size_t at = 0; at < count * kSize; at += kSize) {
    const std::byte* best = in[0];
    for (const std::byte* next : in.subspan(1)) {
      const std::array both{best, next};
      best = both[beats<IsMax, Value, Index>(next + at, best + at) ? 1 : 0];
    }
    const auto winner = load<std::array<std::byte, kSize>>(best + at);
    std::memcpy(out + at, winner.data(), kSize);
    if (second_out != nullptr) std::memcpy(second_out + at, winner.data(), kSize);
  }
}

template <class Value, class Index = std::int32_t>
PairKernel pair_kernel(bool is_max) {
  return {is_max ? locate<true, Value, Index> : locate<false, Value, Index>,
          sizeof(Pair<Value, Index>)};
}

}  // namespace

PairKernel find_pair_kernel(DataType value, ReduceOp op) {
  const bool is_max = op == ReduceOp::maxloc || op == ReduceOp::maxloc_alike;
  if (op == ReduceOp::minloc_alike || op == ReduceOp::maxloc_alike) {
    if (value == DataType::float32) return pair_kernel<float, float>(is_max);
    return value == DataType::float64 ? pair_kernel<double, double>(is_max) : PairKernel{};
  }
  switch (value) {
    case DataType::int16: return pair_kernel<std::int16_t>(is_max);
    case DataType::int32: return pair_kernel<std::int32_t>(is_max);
    case DataType::int64: return pair_kernel<std::int64_t>(is_max);
    case DataType::float32: return pair_kernel<float>(is_max);
    case DataType::float64: return pair_kernel<double>(is_max);
    case DataType::long_double: return pair_kernel<long double>(is_max);
    default: return {};
  }
}

}  // namespace sharp
