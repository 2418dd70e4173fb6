// How each type moves between memory and vector lanes. Highway compiles this once for each
// instruction set, hence the guard that toggles.
#if defined(SHARP_REDUCE_VECTOR_FORMATS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARP_REDUCE_VECTOR_FORMATS_INL
#undef SHARP_REDUCE_VECTOR_FORMATS_INL
#else
#define SHARP_REDUCE_VECTOR_FORMATS_INL
#endif

#include <hwy/highway.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace sharp::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A single lane does, except on SVE: its loads and stores are predicated, and Highway 1.0 gives too
// small a MaxLanes there for a tag of narrowed lanes.
template <class D>
inline constexpr bool kMovesAsScalar = !HWY_HAVE_SCALABLE && hn::MaxLanes(D()) == 1;

// Buffers may have any alignment, so vectors move as bytes. Not with memcpy: for AVX2, GCC makes
// that go through the stack in halves, which is several times slower.
template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const std::byte* from) {
  if constexpr (kMovesAsScalar<D>) {
    hn::TFromD<D> lane;
    __builtin_memcpy(&lane, from, sizeof lane);
    return hn::Set(d, lane);
  } else {
    const hn::Repartition<std::uint8_t, D> bytes;
    return hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(from)));
  }
}

template <class D>
HWY_INLINE void store_lanes(D /*d*/, hn::Vec<D> value, std::byte* to) {
  if constexpr (kMovesAsScalar<D>) {
    const hn::TFromD<D> lane = hn::GetLane(value);
    __builtin_memcpy(to, &lane, sizeof lane);
  } else {
    const hn::Repartition<std::uint8_t, D> bytes;
    hn::StoreU(hn::BitCast(bytes, value), bytes, reinterpret_cast<std::uint8_t*>(to));
  }
}

// A type that lanes hold as it is.
template <class T>
struct Native {
  using Lane = T;
  static constexpr std::size_t kSize = sizeof(T);

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    return load_lanes(d, from);
  }

  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> value, std::byte* to) {
    if constexpr (hwy::IsFloat<T>()) {
      // Which NaN survives an addition depends on the operand order that the compiler chose.
      value = hn::IfThenElse(hn::Eq(value, value), value,
                             hn::Set(d, std::numeric_limits<T>::quiet_NaN()));
    }
    store_lanes(d, value, to);
  }
};

// A float of 16 or 8 bits, which lanes hold as fp32. Highway's own conversions lack the 8-bit
// formats, and on some targets truncate or lose infinities, so these work on the bits.
template <class Bits, int kMantissa, bool kHasInfinity>
struct Narrow {
  using Lane = float;
  static constexpr std::size_t kSize = sizeof(Bits);

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    const hn::RebindToSigned<D> di;
    const auto bits = hn::PromoteTo(di, load_lanes(hn::Rebind<Bits, D>(), from));
    if constexpr (kBias == kWideBias) {
      return hn::BitCast(d, hn::ShiftLeft<kDropped>(bits));
    } else {
      const auto magnitude = hn::And(bits, hn::Set(di, kSignBit - 1));
      auto wide = hn::Add(hn::ShiftLeft<kDropped>(magnitude), hn::Set(di, kRebias));

      const auto subnormal = hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, kTiniest));
      wide = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 1 << kMantissa)),
                            hn::BitCast(di, subnormal), wide);
      wide = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, kOverflow - 1)),
                            hn::Or(hn::ShiftLeft<kDropped>(magnitude), hn::Set(di, kWideInfinity)),
                            wide);
      return hn::BitCast(d, hn::Or(wide, hn::ShiftLeft<32 - kWidth>(hn::Xor(bits, magnitude))));
    }
  }

  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> value, std::byte* to) {
    const hn::RebindToSigned<D> di;
    const auto wide = hn::Min(hn::BitCast(di, hn::Abs(value)), hn::Set(di, kWideInfinity));

    // Adding just under half a unit, and one more where the kept part is odd, rounds to even.
    const auto odd = hn::And(hn::ShiftRight<kDropped>(wide), hn::Set(di, 1));
    const auto nudge = hn::Add(odd, hn::Set(di, (1 << (kDropped - 1)) - 1 - kRebias));
    auto bits = hn::Min(hn::ShiftRight<kDropped>(hn::Add(wide, nudge)), hn::Set(di, kOverflow));

    if constexpr (kBias != kWideBias) {
      // The last place of `anchor` is worth one subnormal step, so the adder does the rounding.
      const auto anchor = hn::Set(d, kTiniest * 0x1p23F);
      const auto steps =
          hn::Sub(hn::BitCast(di, hn::Add(hn::Abs(value), anchor)), hn::BitCast(di, anchor));
      bits = hn::IfThenElse(hn::Lt(wide, hn::Set(di, kRebias + (1 << 23))), steps, bits);
    }

    const auto sign =
        hn::And(hn::ShiftRight<32 - kWidth>(hn::BitCast(di, value)), hn::Set(di, kSignBit));
    auto is_number = hn::RebindMask(di, hn::Eq(value, value));
    if constexpr (!kHasInfinity) is_number = hn::And(is_number, hn::Lt(bits, hn::Set(di, kNan)));
    bits = hn::IfThenElse(is_number, hn::Or(bits, sign), hn::Set(di, kNan));

    const hn::Rebind<Bits, D> narrow;
    store_lanes(narrow, hn::DemoteTo(narrow, bits), to);
  }

 private:
  static constexpr int kWideBias = 127;
  static constexpr std::int32_t kWideInfinity = 0x7f800000;

  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr int kBias = (1 << (kWidth - kMantissa - 2)) - 1;
  static constexpr std::int32_t kRebias = (kWideBias - kBias) << 23;
  static constexpr std::int32_t kSignBit = 1 << (kWidth - 1);
  // The first magnitude past the finite ones, and the NaN that results use.
  static constexpr std::int32_t kOverflow = kSignBit - (kHasInfinity ? 1 << kMantissa : 1);
  static constexpr std::int32_t kNan = kOverflow | (1 << (kMantissa - 1));
  // The smallest subnormal. bfloat16 shares its subnormals with fp32 and has no use for it.
  static constexpr float kTiniest =
      kBias == kWideBias ? 0 : std::bit_cast<float>((kWideBias + 1 - kBias - kMantissa) << 23);
};

using Float16 = Narrow<std::uint16_t, 10, true>;
using BFloat16 = Narrow<std::uint16_t, 7, true>;
using Float8E4M3 = Narrow<std::uint8_t, 3, false>;
using Float8E5M2 = Narrow<std::uint8_t, 2, true>;

}  // namespace sharp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
