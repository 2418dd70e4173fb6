#include "support/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <tuple>
#include <utility>

namespace sharp::test {
namespace {

__extension__ using Wide = unsigned __int128;
__extension__ using SignedWide = __int128;

using enum DataType;
using enum ReduceOp;

bool is_complex(DataType type) {
  return type == complex64 || type == complex128 || type == long_double_complex;
}

bool logical(ReduceOp op, bool a, bool b) {
  if (op == lor) return a || b;
  return op == land ? a && b : a != b;
}

// Integers are widened to 128 bits, and cut back when stored.
void reduce_integer(DataType type, ReduceOp op, std::span<const std::byte* const> in,
                    std::byte* out) {
  const std::size_t size = info(type).size;
  const bool is_signed = info(type).name[3] == 'I';
  const auto read = [&](const std::byte* from) {
    Wide value = is_signed && from[size - 1] >= std::byte{0x80} ? ~Wide{0} : 0;
    std::memcpy(&value, from, size);
    return value;
  };
  Wide a = read(in[0]);
  for (const std::byte* next : in.subspan(1)) {
    const Wide b = read(next);
    const bool less = is_signed ? static_cast<SignedWide>(a) < static_cast<SignedWide>(b) : a < b;
    switch (op) {
      case min: a = less ? a : b; break;
      case max: a = less ? b : a; break;
      case sum: a += b; break;
      case prod: a *= b; break;
      case bor: a |= b; break;
      case band: a &= b; break;
      case bxor: a ^= b; break;
      default: a = logical(op, a != 0, b != 0) ? 1 : 0;
    }
  }
  std::memcpy(out, &a, size);
}

template <class T>
struct Plain {
  using Value = T;
  static constexpr std::size_t kSize = sizeof(T);

  static T read(const std::byte* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }
  static void write(T value, std::byte* to) {
    if (std::isnan(value)) value = std::numeric_limits<T>::quiet_NaN();
    std::memset(to, 0, kSize);
    std::memcpy(to, &value, std::numeric_limits<T>::digits == 64 ? 10 : kSize);
  }
};

// Decodes by the formula, and encodes by searching all values for the nearest.
template <int kExponent, int kMantissa, bool kInfinite, std::uint32_t kNan>
struct Small {
  using Value = float;
  static constexpr std::uint32_t kSign = 1U << (kExponent + kMantissa);
  static constexpr std::uint32_t kPastFinite = kInfinite ? kSign - (1U << kMantissa) : kNan;
  static constexpr std::size_t kSize = (1 + kExponent + kMantissa) / 8;

  static double magnitude(std::uint32_t bits) {
    const int exponent = static_cast<int>(bits >> kMantissa);
    const std::uint32_t fraction = bits % (1U << kMantissa) + (exponent > 0 ? 1U << kMantissa : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - ((1 << (kExponent - 1)) - 1) - kMantissa);
  }

  static float read(const std::byte* from) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, from, kSize);
    const std::uint32_t rest = bits % kSign;
    float value = rest == kPastFinite && kInfinite ? INFINITY : NAN;
    if (rest < kPastFinite) value = static_cast<float>(magnitude(rest));
    return bits >= kSign ? -value : value;
  }

  static void write(float value, std::byte* to) {
    static const std::vector<double> all = [] {
      std::vector<double> values;
      for (std::uint32_t bits = 0; bits <= kPastFinite; ++bits) values.push_back(magnitude(bits));
      return values;
    }();
    const double x = std::min<double>(std::fabs(value), all.back());
    std::uint32_t bits = kNan;
    if (!std::isnan(value)) {
      bits = static_cast<std::uint32_t>(std::ranges::lower_bound(all, x) - all.begin());
      if (all[bits] != x) {
        const double middle = (all[bits - 1] + all[bits]) / 2;
        if (x < middle || (x == middle && bits % 2 == 1)) --bits;
      }
      if (bits != kNan && std::signbit(value)) bits += kSign;
    }
    std::memcpy(to, &bits, kSize);
  }
};

// Calls `use` with the format of a floating-point type, or of its parts.
template <class Use>
void with_format(DataType type, Use use) {
  switch (type) {
    case float32:
    case complex64: use(Plain<float>()); break;
    case float64:
    case complex128: use(Plain<double>()); break;
    case float16: use(Small<5, 10, true, 0x7e00>()); break;
    case bfloat16: use(Small<8, 7, true, 0x7fc0>()); break;
    case float8_e4m3: use(Small<4, 3, false, 0x7f>()); break;
    case float8_e5m2: use(Small<5, 2, true, 0x7e>()); break;
    default: use(Plain<long double>());
  }
}

template <class T>
T extreme(ReduceOp op, T a, T b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  const bool less = a < b || (a == b && std::signbit(a));
  return less == (op == min) ? a : b;
}

template <class Format>
void reduce_float(bool complex, ReduceOp op, std::span<const std::byte* const> in, std::byte* out) {
  using T = typename Format::Value;
  const auto read = [&](const std::byte* from) {
    return std::pair(Format::read(from), complex ? Format::read(from + Format::kSize) : T{0});
  };
  auto [re, im] = read(in[0]);
  for (const std::byte* next : in.subspan(1)) {
    const auto [x, y] = read(next);
    if (op == sum) {
      re += x;
      im += y;
    } else if (op == prod && complex) {
      std::tie(re, im) = std::pair(re * x - im * y, re * y + im * x);
    } else if (op == prod) {
      re *= x;
    } else if (op == min || op == max) {
      re = extreme(op, re, x);
    } else {
      re = logical(op, re != 0 || im != 0, x != 0 || y != 0) ? 1 : 0;
      im = 0;
    }
  }
  Format::write(re, out);
  if (complex) Format::write(im, out + Format::kSize);
}

Data random_bytes(std::size_t size, std::mt19937_64& random) {
  Data data(size);
  std::ranges::generate(data, [&] { return static_cast<std::byte>(random()); });
  return data;
}

Data awkward_integers(std::size_t size, std::size_t count, std::mt19937_64& random) {
  Data data = random_bytes(count * size, random);
  for (std::size_t at = 0; at < data.size(); at += size) {
    const std::uint64_t kind = random() % 10;
    if (kind < 4) std::memset(&data[at], kind % 2 == 0 ? 0 : 0xff, size);  // 0 and -1,
    if (kind < 2) data[at + size - 1] ^= std::byte{0x80};  // or the signed extremes.
  }
  return data;
}

}  // namespace

bool is_meaningful(DataType type, ReduceOp op) {
  if (op == bor || op == band || op == bxor) return !info(type).floating;
  return !is_complex(type) || (op != min && op != max);
}

Data reference_reduce(DataType type, ReduceOp op, std::span<const Data> inputs) {
  if (inputs.size() == 1) return inputs.front();
  Data result(inputs.front().size());
  std::vector<const std::byte*> in(inputs.size());
  for (std::size_t at = 0; at < result.size(); at += info(type).size) {
    std::ranges::transform(inputs, in.begin(), [&](const Data& input) { return &input[at]; });
    if (info(type).floating) {
      with_format(type, [&]<class Format>(Format) {
        reduce_float<Format>(is_complex(type), op, in, &result[at]);
      });
    } else {
      reduce_integer(type, op, in, &result[at]);
    }
  }
  return result;
}

Data awkward_values(DataType type, std::size_t count, std::mt19937_64& random) {
  if (!info(type).floating) return awkward_integers(info(type).size, count, random);
  Data data = random_bytes(count * info(type).size, random);
  with_format(type, [&]<class Format>(Format) {
    using T = typename Format::Value;
    using Limits = std::numeric_limits<T>;
    const std::array<T, 7> special{0,
                                   -T{0},
                                   Limits::infinity(),
                                   -Limits::infinity(),
                                   Limits::quiet_NaN(),
                                   Limits::max(),
                                   Limits::denorm_min()};
    for (std::size_t at = 0; at < data.size(); at += Format::kSize) {
      const std::uint64_t kind = random() % 24;
      if (kind < special.size()) {
        Format::write(special[kind], &data[at]);
      } else if (kind < 18 || Format::kSize > 8) {  // Most bit patterns are not valid long doubles.
        Format::write(std::uniform_real_distribution<T>(-4, 4)(random), &data[at]);
      }
    }
  });
  return data;
}

Data exact_values(DataType type, std::size_t count, std::mt19937_64& random) {
  // Drawing them takes longer than reducing them. No chunk is a multiple of this prime.
  constexpr std::size_t kPeriod = 4099;
  if (count > kPeriod) {
    Data data = exact_values(type, kPeriod, random);
    const std::size_t period = data.size();
    data.resize(count * info(type).size);
    for (std::size_t at = period; at < data.size(); at += period) {
      std::memcpy(&data[at], data.data(), std::min(period, data.size() - at));
    }
    return data;
  }
  if (!info(type).floating) return awkward_integers(info(type).size, count, random);
  Data data(count * info(type).size);
  with_format(type, [&]<class Format>(Format) {
    // The sign of a zero in a complex product depends on the order, so complex parts avoid zero.
    const auto values =
        is_complex(type) ? std::array<float, 4>{3, 5, 7, 11} : std::array<float, 4>{0, 1, 2, -1};
    for (std::size_t at = 0; at < data.size(); at += Format::kSize) {
      Format::write(values[random() % 4], &data[at]);
    }
  });
  return data;
}

}  // namespace sharp::test
