#include "base/prefetch.hpp"
#include "reduce/kernels.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/vector_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reduce/vector_formats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace sharp::HWY_NAMESPACE {
namespace {

template <ReduceOp Op, class D, class V>
HWY_INLINE V extreme(D d, V a, V b) {
  constexpr bool kMin = Op == ReduceOp::min;
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    // Equal operands differ at most in the sign of a zero. Or-ing bits into a NaN leaves a NaN.
    const V tie = kMin ? hn::Or(a, b) : hn::And(a, b);
    const V other = hn::IfThenElse(hn::Eq(a, b), tie, hn::Or(a, b));
    return hn::IfThenElse(hn::Lt(a, b), kMin ? a : b,
                          hn::IfThenElse(hn::Lt(b, a), kMin ? b : a, other));
  } else {
    static_cast<void>(d);
    return kMin ? hn::Min(a, b) : hn::Max(a, b);
  }
}

template <class D, class V>
HWY_INLINE V multiply(D d, V a, V b) {
  using T = hn::TFromD<D>;
  if constexpr (hwy::IsFloat<T>() || sizeof(T) == 4) {
    static_cast<void>(d);
    return hn::Mul(a, b);
  } else {
    // Highway 1.0 lacks these widths on some targets. The compiler vectorises what it can.
    HWY_ALIGN T x[hn::MaxLanes(D())];  // NOLINT(*-avoid-c-arrays)
    HWY_ALIGN T y[hn::MaxLanes(D())];  // NOLINT(*-avoid-c-arrays)
    hn::Store(a, d, x);
    hn::Store(b, d, y);
    for (std::size_t i = 0; i < hn::Lanes(d); ++i) x[i] = static_cast<T>(1U * x[i] * y[i]);
    return hn::Load(d, x);
  }
}

// On vectors of 0 and 1, since GCC 12 miscompiles Highway's Or and Xor of masks for SVE.
template <ReduceOp Op, class D, class V>
HWY_INLINE V logical(D d, V a, V b) {
  const V x = hn::IfThenZeroElse(hn::Eq(a, hn::Zero(d)), hn::Set(d, 1));
  const V y = hn::IfThenZeroElse(hn::Eq(b, hn::Zero(d)), hn::Set(d, 1));
  if constexpr (Op == ReduceOp::lor) return hn::Or(x, y);
  if constexpr (Op == ReduceOp::land) return hn::And(x, y);
  if constexpr (Op == ReduceOp::lxor) return hn::Xor(x, y);
}

template <ReduceOp Op, class D, class V>
HWY_INLINE V combine([[maybe_unused]] D d, V a, V b) {
  if constexpr (needs_order(Op)) return extreme<Op>(d, a, b);
  if constexpr (is_logical(Op)) return logical<Op>(d, a, b);
  if constexpr (Op == ReduceOp::sum) return hn::Add(a, b);
  if constexpr (Op == ReduceOp::prod) return multiply(d, a, b);
  if constexpr (Op == ReduceOp::bor) return hn::Or(a, b);
  if constexpr (Op == ReduceOp::band) return hn::And(a, b);
  if constexpr (Op == ReduceOp::bxor) return hn::Xor(a, b);
}

// Folds as many whole vectors as fit between byte offsets `at` and `end`; returns where it stopped.
template <ReduceOp Op, class Format, class D>
HWY_INLINE std::size_t fold_vectors(D d, std::byte* out, std::span<const std::byte* const> in,
                                    std::size_t at, std::size_t end, std::byte* second_out) {
  const std::size_t step = hn::Lanes(d) * Format::kSize;
  const std::byte* first = in[0];
  const std::byte* second = in[1];
  const auto rest = in.subspan(2);
  for (; at + step <= end; at += step) {
    auto value = combine<Op>(d, Format::load(d, first + at), Format::load(d, second + at));
    for (const std::byte* next : rest) value = combine<Op>(d, value, Format::load(d, next + at));
    Format::store(d, value, out + at);
    if (second_out == nullptr) continue;
    __builtin_memcpy(second_out + at, out + at, step);
    // It is another core's, and often an input too, whose lines would otherwise be fetched twice.
    if (at + KiB < end) prefetch_for_writing({second_out + at + KiB, 1});
  }
  return at;
}

// The tail runs through the same code with one lane, so it cannot disagree with the body.
template <ReduceOp Op, class Format>
HWY_INLINE void fold_all(std::byte* out, std::span<const std::byte* const> in, std::size_t count,
                         std::byte* second_out) {
  using Lane = typename Format::Lane;
  const std::size_t end = count * Format::kSize;
  const std::size_t tail =
      fold_vectors<Op, Format>(hn::ScalableTag<Lane>(), out, in, 0, end, second_out);
  fold_vectors<Op, Format>(hn::CappedTag<Lane, 1>(), out, in, tail, end, second_out);
}

template <ReduceOp Op, class Format>
HWY_NOINLINE void fold_any(std::byte* out, std::span<const std::byte* const> in, std::size_t count,
                           std::byte* second_out) {
  fold_all<Op, Format>(out, in, count, second_out);
}

// How far ahead the long sum fetches. An operand is mostly in another core's cache, and the
// processor does not prefetch across pages by itself.
constexpr std::size_t kAhead = KiB;

// Calls `fetch(offset)` for each cache line some time before `store(offset, sum)` for its vectors.
// Returns how many bytes it has covered, which are whole vectors.
template <class Format>
HWY_INLINE std::size_t add_lines(const std::byte* left, const std::byte* right, std::size_t size,
                                 auto fetch, auto store) {
  const hn::ScalableTag<typename Format::Lane> d;
  const std::size_t step = hn::Lanes(d) * Format::kSize;
  const std::size_t line = std::max(step, kCacheLine);
  for (std::size_t at = 0; at < std::min(size, kAhead); at += kCacheLine) fetch(at);
  std::size_t at = 0;
  for (; at + line <= size; at += line) {
    if (at + kAhead < size) fetch(at + kAhead);
    for (std::size_t part = 0; part < line; part += step) {
      store(at + part,
            hn::Add(Format::load(d, left + at + part), Format::load(d, right + at + part)));
    }
  }
  return at;
}

template <class Format>
HWY_NOINLINE void add_long(std::byte* out, const std::byte* const* in, std::size_t count,
                           std::byte* second_out) {
  const hn::ScalableTag<typename Format::Lane> d;
  const std::byte* left = in[0];
  const std::byte* right = in[1];
  const std::size_t size = count * Format::kSize;
  std::size_t done = 0;
  if (second_out == nullptr) {
    done = add_lines<Format>(
        left, right, size,
        [&](std::size_t at) {
          __builtin_prefetch(left + at);
          __builtin_prefetch(right + at);
        },
        [&](std::size_t at, auto sum) HWY_ATTR { Format::store(d, sum, out + at); });
  } else {
    // It is another core's, and often an operand too, whose lines would otherwise come twice.
    done = add_lines<Format>(
        left, right, size, [&](std::size_t at) { prefetch_for_writing({second_out + at, 1}); },
        [&](std::size_t at, auto sum) HWY_ATTR {
          Format::store(d, sum, out + at);
          Format::store(d, sum, second_out + at);
        });
  }
  const std::array<const std::byte*, 2> rest{left + done, right + done};
  fold_any<ReduceOp::sum, Format>(out + done, rest, count - done / Format::kSize,
                                  second_out == nullptr ? nullptr : second_out + done);
}

// The sum of two operands is by far the commonest, and so has loops of its own.
template <class Format>
void add(std::byte* out, std::span<const std::byte* const> in, std::size_t count,
         std::byte* second_out) {
  if (in.size() > 2) return fold_any<ReduceOp::sum, Format>(out, in, count, second_out);
  if (second_out != nullptr || count * Format::kSize > kAhead) {
    return add_long<Format>(out, in.data(), count, second_out);
  }
  fold_all<ReduceOp::sum, Format>(out, in.first(2), count, nullptr);
}

template <ReduceOp Op, class Format>
Kernel kernel_of() {
  if constexpr (Op == ReduceOp::sum && Format::kSize >= 4) {
    return add<Format>;
  } else {
    return fold_any<Op, Format>;
  }
}

template <class T>
struct Integers {
  // Only order depends on the sign. Sharing the rest halves the code and defines overflow.
  template <ReduceOp Op>
  static Kernel kernel() {
    return kernel_of<Op, Native<std::conditional_t<needs_order(Op), T, std::make_unsigned_t<T>>>>();
  }
};

template <class Format>
struct Floats {
  template <ReduceOp Op>
  static Kernel kernel() {
    if constexpr (is_bitwise(Op)) {
      return nullptr;
    } else {
      return kernel_of<Op, Format>();
    }
  }
};

void install_for_target(KernelTable& table) {
  table.install<Integers<std::int8_t>>(DataType::int8);
  table.install<Integers<std::uint8_t>>(DataType::uint8);
  table.install<Integers<std::int16_t>>(DataType::int16);
  table.install<Integers<std::uint16_t>>(DataType::uint16);
  table.install<Integers<std::int32_t>>(DataType::int32);
  table.install<Integers<std::uint32_t>>(DataType::uint32);
  table.install<Integers<std::int64_t>>(DataType::int64);
  table.install<Integers<std::uint64_t>>(DataType::uint64);
  table.install<Floats<Native<float>>>(DataType::float32);
  table.install<Floats<Native<double>>>(DataType::float64);
  table.install<Floats<Float16>>(DataType::float16);
  table.install<Floats<BFloat16>>(DataType::bfloat16);
  table.install<Floats<Float8E4M3>>(DataType::float8_e4m3);
  table.install<Floats<Float8E5M2>>(DataType::float8_e5m2);
}

}  // namespace
}  // namespace sharp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sharp {

HWY_EXPORT(install_for_target);

void KernelTable::install_vector_kernels() {
  HWY_DYNAMIC_DISPATCH(install_for_target)(*this);
}

}  // namespace sharp
#endif
