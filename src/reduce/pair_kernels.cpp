#include "reduce/pair_kernels.hpp"

#include <bit>
#include <cmath>
#include <concepts>
#include <cstring>

#include "base/bytes.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/pair_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reduce/vector_formats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace sharp::HWY_NAMESPACE {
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

#if HWY_TARGET != HWY_SCALAR
// Lanes that compare as the T at the start of each does. The shift drops the padding after it.
template <class T, class D>
HWY_INLINE auto comparable(D /*d*/, hn::Vec<D> lanes) {
  constexpr int kPaddingBits = 8 * (sizeof(hn::TFromD<D>) - sizeof(T));
  if constexpr (kPaddingBits == 0) {
    return hn::BitCast(hn::Rebind<T, D>(), lanes);
  } else {
    return hn::ShiftLeft<kPaddingBits>(lanes);
  }
}

// The rule of beats(), for vectors with values in the even lanes and indices in the odd ones.
template <bool IsMax, class Value, class Index, class D, class V>
HWY_INLINE V winners(D d, V challenger, V holder) {
  const auto a = comparable<Value>(d, challenger);
  const auto b = comparable<Value>(d, holder);
  const auto is_earlier =
      hn::RebindMask(hn::DFromV<decltype(a)>(),
                     hn::RebindMask(d, hn::Lt(comparable<Index>(d, hn::DupOdd(challenger)),
                                              comparable<Index>(d, hn::DupOdd(holder)))));
  auto wins = hn::Or(IsMax ? hn::Lt(b, a) : hn::Lt(a, b), hn::And(hn::Eq(a, b), is_earlier));
  if constexpr (std::floating_point<Value>) {
    wins = hn::Or(wins, hn::AndNot(hn::Eq(a, a), hn::Or(hn::Eq(b, b), is_earlier)));
  }
  const V in_both_lanes = hn::DupEven(hn::VecFromMask(d, hn::RebindMask(d, wins)));
  return hn::IfVecThenElse(in_both_lanes, challenger, holder);
}
#endif

template <bool IsMax, class Value, class Index>
void locate(std::byte* out, std::span<const std::byte* const> in, std::size_t count,
            std::byte* second_out) {
  using Element = Pair<Value, Index>;
  constexpr std::size_t kSize = sizeof(Element);
  const std::size_t end = count * kSize;
  std::size_t at = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kSize <= 16 && std::endian::native == std::endian::little &&
                offsetof(Element, index) == kSize / 2) {
    const hn::ScalableTag<hwy::SignedFromSize<kSize / 2>> d;
    const std::size_t step = hn::Lanes(d) * kSize / 2;
    const std::byte* first = in[0];
    const std::byte* second = in[1];
    const auto rest = in.subspan(2);
    for (; at + step <= end; at += step) {
      auto best =
          winners<IsMax, Value, Index>(d, load_lanes(d, second + at), load_lanes(d, first + at));
      for (const std::byte* next : rest) {
        best = winners<IsMax, Value, Index>(d, load_lanes(d, next + at), best);
      }
      store_lanes(d, best, out + at);
      if (second_out != nullptr) store_lanes(d, best, second_out + at);
    }
  }
#endif
  // This takes the tail, and all of the pairs that do not fill two lanes of up to 64 bits.
  for (; at < end; at += kSize) {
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

PairKernel find_for_target(DataType value, ReduceOp op) {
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

}  // namespace
}  // namespace sharp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sharp {

HWY_EXPORT(find_for_target);

PairKernel find_pair_kernel(DataType value, ReduceOp op) {
  return HWY_DYNAMIC_DISPATCH(find_for_target)(value, op);
}

}  // namespace sharp
#endif
