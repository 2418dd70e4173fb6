#include <cmath>
#include <concepts>
#include <cstring>
#include <limits>

#include "base/bytes.hpp"
#include "reduce/kernels.hpp"

namespace sharp {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

// Not std::complex, whose product has rules for infinities that vary between compilers.
template <class Part>
struct Complex {
  Part re;
  Part im = 0;

  friend bool operator==(Complex, Complex) = default;
  friend Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
};

template <class T>
constexpr bool kIsComplex = requires(T value) { value.im; };
template <class T>
constexpr bool kIsInteger = !kIsComplex<T> && !std::floating_point<T>;

template <ReduceOp Op, class T>
T extreme(T a, T b) {
  if constexpr (std::floating_point<T>) {
    if (std::isunordered(a, b)) return std::numeric_limits<T>::quiet_NaN();
    if (a == b) return std::signbit(a) == (Op == ReduceOp::min) ? a : b;
  }
  return (a < b) == (Op == ReduceOp::min) ? a : b;
}

template <ReduceOp Op, class T>
T combine(T a, T b) {
  using enum ReduceOp;
  const auto truth = [](bool holds) { return holds ? T{1} : T{0}; };
  if constexpr (needs_order(Op)) return extreme<Op>(a, b);
  if constexpr (Op == sum) return a + b;
  if constexpr (Op == prod) return a * b;
  if constexpr (Op == lor) return truth(a != T{0} || b != T{0});
  if constexpr (Op == land) return truth(a != T{0} && b != T{0});
  if constexpr (Op == lxor) return truth((a != T{0}) != (b != T{0}));
  if constexpr (Op == bor) return a | b;
  if constexpr (Op == band) return a & b;
  if constexpr (Op == bxor) return a ^ b;
}

template <class T>
void store(std::byte* to, T value) {
  if constexpr (kIsComplex<T>) {
    store(to, value.re);
    store(to + sizeof value.re, value.im);
  } else if constexpr (std::floating_point<T>) {
    if (std::isnan(value)) value = std::numeric_limits<T>::quiet_NaN();
    // An x87 long double fills 10 of its bytes.
    constexpr std::size_t kUsed = std::numeric_limits<T>::digits == 64 ? 10 : sizeof(T);
    std::memcpy(to, &value, kUsed);
    if constexpr (kUsed < sizeof(T)) std::memset(to + kUsed, 0, sizeof(T) - kUsed);
  } else {
    std::memcpy(to, &value, sizeof value);
  }
}

template <ReduceOp Op, class T>
void fold(std::byte* out, std::span<const std::byte* const> in, std::size_t count,
          std::byte* second_out) {
  for (std::size_t at = 0; at < count * sizeof(T); at += sizeof(T)) {
    T value = load<T>(in[0] + at);
    for (const std::byte* next : in.subspan(1)) value = combine<Op>(value, load<T>(next + at));
    store(out + at, value);
    if (second_out != nullptr) std::memcpy(second_out + at, out + at, sizeof(T));
  }
}

// A sum of complex numbers is a sum of twice as many real ones.
template <DataType Part>
void sum_parts(std::byte* out, std::span<const std::byte* const> in, std::size_t count,
               std::byte* second_out) {
  kernels().find(Part, ReduceOp::sum)(out, in, 2 * count, second_out);
}

template <class T>
struct Family {
  template <ReduceOp Op>
  static Kernel kernel() {
    if constexpr ((is_bitwise(Op) && !kIsInteger<T>) || (needs_order(Op) && kIsComplex<T>)) {
      return nullptr;
    } else if constexpr (std::same_as<T, Complex<float>> && Op == ReduceOp::sum) {
      return sum_parts<DataType::float32>;
    } else if constexpr (std::same_as<T, Complex<double>> && Op == ReduceOp::sum) {
      return sum_parts<DataType::float64>;
    } else if constexpr (std::same_as<T, Int128> && !needs_order(Op)) {
      return fold<Op, Uint128>;  // The same bits, and overflow is defined.
    } else {
      return fold<Op, T>;
    }
  }
};

}  // namespace

void KernelTable::install_scalar_kernels() {
  install<Family<Int128>>(DataType::int128);
  install<Family<Uint128>>(DataType::uint128);
  install<Family<long double>>(DataType::long_double);
  install<Family<Complex<float>>>(DataType::complex64);
  install<Family<Complex<double>>>(DataType::complex128);
  install<Family<Complex<long double>>>(DataType::long_double_complex);
}

}  // namespace sharp
