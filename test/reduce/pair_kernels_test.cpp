#include "reduce/pair_kernels.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/catch.hpp"

namespace sharp::test {
namespace {

template <class Value, class Index>
void check_pairs(DataType type, ReduceOp min, ReduceOp max) {
  struct Element {
    Value value;
    Index index;
  };
  CAPTURE(info(type).name, name(min));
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
