#include "reduce/pair_kernels.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <set>
#include <vector>

#include "support/catch.hpp"
#include "support/reference.hpp"

namespace sharp::test {
namespace {

template <class Value, class Index>
struct Located {
  Value value;
  Index index;
};

// One of so few numbers that ties are common.
template <class T>
T awkward_number(std::mt19937_64& random) {
  using Limits = std::numeric_limits<T>;
  static const auto numbers = [] {
    std::vector<T> made{0, 1, -1, -2, Limits::max(), Limits::max() / 2, Limits::lowest()};
    if constexpr (Limits::has_quiet_NaN) {
      made.insert(made.end(), {-T{0}, Limits::denorm_min(), Limits::infinity(), -Limits::infinity(),
                               Limits::quiet_NaN(), -Limits::quiet_NaN(), Limits::signaling_NaN()});
    }
    return made;
  }();
  return numbers[random() % numbers.size()];
}

// Pairs that start at byte `skew`. Their padding and the bytes around them are random.
template <class Value, class Index>
Data awkward_pairs(std::size_t count, std::size_t skew, std::mt19937_64& random) {
  using Element = Located<Value, Index>;
  Data bytes(skew + count * sizeof(Element) + 64);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  for (std::size_t i = 0; i < count; ++i) {
    std::byte* pair = &bytes[skew + i * sizeof(Element)];
    const auto value = awkward_number<Value>(random);
    const auto index = awkward_number<Index>(random);
    // An x87 number has padding of its own.
    std::memcpy(pair, &value, std::numeric_limits<Value>::digits == 64 ? 10 : sizeof value);
    std::memcpy(pair + offsetof(Element, index), &index, sizeof index);
  }
  return bytes;
}

template <class Element>
void reference_locate(bool is_max, std::span<const Data> inputs, std::size_t at, Data& out) {
  const std::byte* best = &inputs[0][at];
  for (const Data& input : inputs.subspan(1)) {
    Element a{};
    Element b{};
    std::memcpy(&a, &input[at], sizeof a);
    std::memcpy(&b, best, sizeof b);
    bool wins = is_max ? a.value > b.value : a.value < b.value;
    if (std::isnan(a.value) != std::isnan(b.value)) {
      wins = std::isnan(a.value);
    } else if (std::isnan(a.value) || a.value == b.value) {
      wins = a.index < b.index;
    }
    if (wins) best = &input[at];
  }
  std::memcpy(&out[at], best, sizeof(Element));
}

// For each instruction set that this machine has and the build includes.
std::vector<std::pair<std::string, Kernel>> all_pair_kernels(DataType type, ReduceOp op) {
  std::vector<std::pair<std::string, Kernel>> found;
  std::set<Kernel> distinct;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    found.emplace_back(hwy::TargetName(target), find_pair_kernel(type, op).kernel);
    distinct.insert(found.back().second);
  }
  hwy::SetSupportedTargetsForTest(0);
  CHECK(distinct.size() == found.size());
  CHECK((find_pair_kernel(type, op).kernel == found.front().second));
  return found;
}

template <class Value, class Index>
void check_bits(DataType type, ReduceOp op, bool is_max) {
  using Element = Located<Value, Index>;
  std::mt19937_64 random(1);
  const auto candidates = all_pair_kernels(type, op);
  for (std::size_t length = 0; length <= 35; ++length) {
    const std::size_t count = length < 35 ? length : 4001;
    for (const std::size_t operands : {2U, 3U, 9U}) {
      // Each result goes to any one of the inputs or of two more buffers.
      const std::size_t skew = random() % 17;
      std::vector<Data> before(operands + 2);
      std::ranges::generate(before,
                            [&] { return awkward_pairs<Value, Index>(count, skew, random); });
      const std::size_t out = random() % before.size();
      const std::size_t second = random() % before.size();
      std::vector<Data> expected = before;
      for (std::size_t i = 0; i < count; ++i) {
        for (const std::size_t to : {out, second}) {
          reference_locate<Element>(is_max, std::span(before).first(operands),
                                    skew + i * sizeof(Element), expected[to]);
        }
      }
      for (const auto& [instruction_set, kernel] : candidates) {
        std::vector<Data> buffers = before;
        std::vector<const std::byte*> in(operands);
        for (std::size_t i = 0; i < operands; ++i) in[i] = &buffers[i][skew];
        kernel(&buffers[out][skew], in, count, second == out ? nullptr : &buffers[second][skew]);
        CAPTURE(instruction_set, is_max, count, operands, skew, out, second);
        REQUIRE((buffers == expected));
      }
    }
  }
}

template <class Value, class Index>
void check_pairs(DataType type, ReduceOp min, ReduceOp max) {
  using Element = Located<Value, Index>;
  CAPTURE(info(type).name, name(min));
  check_bits<Value, Index>(type, min, false);
  check_bits<Value, Index>(type, max, true);
  const auto winner = [&](ReduceOp op, const std::array<Element, 3>& operands) {
    const PairKernel pair = find_pair_kernel(type, op);
    REQUIRE(pair.element_size == sizeof(Element));
    std::array<const std::byte*, 3> in{};
    for (std::size_t i = 0; i < in.size(); ++i) {
      in.at(i) = reinterpret_cast<const std::byte*>(&operands.at(i));
    }
    Element result{};
    Element second{};
    pair.kernel(reinterpret_cast<std::byte*>(&result), in, 1,
                reinterpret_cast<std::byte*>(&second));
    CHECK(second.index == result.index);
    return static_cast<int>(result.index);
  };
  CHECK(winner(min, {{{3, 0}, {-2, 1}, {5, 2}}}) == 1);
  CHECK(winner(max, {{{3, 0}, {-2, 1}, {5, 2}}}) == 2);
  CHECK(winner(min, {{{1, 7}, {1, -4}, {1, 5}}}) == -4);
  CHECK(winner(max, {{{1, 7}, {0, -4}, {1, 5}}}) == 5);
  if constexpr (std::numeric_limits<Value>::has_quiet_NaN) {
    constexpr Value kNan = std::numeric_limits<Value>::quiet_NaN();
    for (const ReduceOp op : {min, max}) {
      CHECK(winner(op, {{{1, 0}, {kNan, 2}, {2, 1}}}) == 2);
      CHECK(winner(op, {{{kNan, 3}, {kNan, 2}, {kNan, 4}}}) == 2);
      CHECK(winner(op, {{{0, 3}, {-Value{0}, 2}, {0, 4}}}) == 2);
    }
  }
}

TEST_CASE("MINLOC and MAXLOC work on all of MPI's pairs", "[kernels]") {
  using enum ReduceOp;
  check_pairs<std::int16_t, std::int32_t>(DataType::int16, minloc, maxloc);
  check_pairs<std::int32_t, std::int32_t>(DataType::int32, minloc, maxloc);
  check_pairs<std::int64_t, std::int32_t>(DataType::int64, minloc, maxloc);
  check_pairs<float, std::int32_t>(DataType::float32, minloc, maxloc);
  check_pairs<double, std::int32_t>(DataType::float64, minloc, maxloc);
  check_pairs<long double, std::int32_t>(DataType::long_double, minloc, maxloc);
  check_pairs<float, float>(DataType::float32, minloc_alike, maxloc_alike);
  check_pairs<double, double>(DataType::float64, minloc_alike, maxloc_alike);
  CHECK(find_pair_kernel(DataType::uint8, minloc).kernel == nullptr);
  CHECK(find_pair_kernel(DataType::int64, maxloc_alike).kernel == nullptr);
}

}  // namespace
}  // namespace sharp::test
