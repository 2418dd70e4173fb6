#include "reduce/kernels.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cfenv>
#include <numeric>
#include <set>

#include "reduce/float_environment.hpp"
#include "support/catch.hpp"
#include "support/reference.hpp"

namespace sharp::test {
namespace {

// By name, for each instruction set that this machine has and the build includes. The best is
// first.
const std::vector<std::pair<std::string, KernelTable>>& all_tables() {
  static const auto tables = [] {
    std::vector<std::pair<std::string, KernelTable>> made;
    for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      made.emplace_back(hwy::TargetName(target), KernelTable());
    }
    hwy::SetSupportedTargetsForTest(0);
    return made;
  }();
  return tables;
}

// Runs a kernel on buffers that are `skew` bytes off alignment, and checks the bytes around the
// result. With an odd skew it checks the twin too.
Data run(Kernel kernel, DataType type, const std::vector<Data>& inputs, std::size_t skew = 0,
         bool in_place = false) {
  constexpr std::byte kGuard{0xa5};
  const std::size_t size = inputs.front().size();
  std::vector<Data> copies;
  std::vector<const std::byte*> pointers;
  for (const Data& input : inputs) {
    Data& copy = copies.emplace_back(skew + size + 64, kGuard);
    std::ranges::copy(input, copy.data() + skew);
    pointers.push_back(copy.data() + skew);
  }
  Data apart(skew + size + 64, kGuard);
  Data& out = in_place ? copies.back() : apart;
  Data twin(apart.size(), kGuard);
  const bool has_twin = skew % 2 == 1;
  kernel(out.data() + skew, pointers, size / info(type).size,
         has_twin ? twin.data() + skew : nullptr);
  if (has_twin) REQUIRE((twin == out));

  Data result(out.data() + skew, out.data() + skew + size);
  std::fill_n(out.data() + skew, size, kGuard);
  REQUIRE(std::ranges::count(out, kGuard) == std::ssize(out));
  return result;
}

void check_all_tables(DataType type, ReduceOp op, const std::vector<Data>& inputs,
                      const Data& expected, std::size_t skew = 0, bool in_place = false) {
  for (const auto& [instruction_set, table] : all_tables()) {
    const Data result = run(table.find(type, op), type, inputs, skew, in_place);
    const auto first_wrong_byte = std::ranges::mismatch(result, expected).in1 - result.begin();
    CAPTURE(instruction_set, info(type).name, name(op), inputs.size(), skew, in_place);
    REQUIRE(first_wrong_byte == std::ssize(expected));
  }
}

TEST_CASE("each instruction set has kernels of its own, and the best is used", "[kernels]") {
  const auto sum_of = [](const KernelTable& table) {
    return table.find(DataType::float32, ReduceOp::sum);
  };
  std::set<Kernel> sums;
  for (const auto& [instruction_set, table] : all_tables()) sums.insert(sum_of(table));
  CHECK(sums.size() == all_tables().size());
  CHECK((sum_of(kernels()) == sum_of(all_tables().front().second)));
}

TEST_CASE("kernels match the reference bit for bit", "[kernels]") {
  std::mt19937_64 random(1);
  for (std::size_t pair = 0; pair < kDataTypes * kReduceOps; ++pair) {
    const auto type = static_cast<DataType>(pair / kReduceOps);
    const auto op = static_cast<ReduceOp>(pair % kReduceOps);
    REQUIRE((kernels().find(type, op) != nullptr) == is_meaningful(type, op));
    if (!is_meaningful(type, op)) continue;

    for (const std::size_t count : {0U, 1U, 3U, 16U, 63U, 64U, 129U, 1000U}) {
      for (const std::size_t operands : {2U, 3U, 16U}) {
        std::vector<Data> inputs(operands);
        std::ranges::generate(inputs, [&] { return awkward_values(type, count, random); });
        check_all_tables(type, op, inputs, reference_reduce(type, op, inputs), random() % 17,
                         count % 2 == 1);
      }
    }
  }
}

TEST_CASE("a long sum may replace both of its operands", "[kernels]") {
  std::mt19937_64 random(3);
  for (const DataType type : {DataType::float32, DataType::uint64}) {
    for (const std::size_t count : {1U, 15U, 16U, 255U, 257U, 273U, 4099U}) {
      const std::vector inputs{awkward_values(type, count, random),
                               awkward_values(type, count, random)};
      const Data expected = reference_reduce(type, ReduceOp::sum, inputs);
      for (const auto& [instruction_set, table] : all_tables()) {
        std::vector<Data> copies = inputs;
        const std::array<const std::byte*, 2> operands{copies[0].data(), copies[1].data()};
        table.find(type, ReduceOp::sum)(copies[0].data(), operands, count, copies[1].data());
        CAPTURE(instruction_set, count);
        REQUIRE((copies[0] == expected && copies[1] == expected));
      }
    }
  }
}

TEST_CASE("narrow floats round to nearest even over their whole range", "[kernels]") {
  using enum DataType;
  std::mt19937_64 random(2);
  std::vector<std::uint16_t> every(65536);
  std::iota(every.begin(), every.end(), 0);
  std::vector<Data> pairs(2);  // Of all bytes.
  for (const std::uint16_t bits : every) {
    pairs[0].push_back(static_cast<std::byte>(bits));
    pairs[1].push_back(static_cast<std::byte>(bits >> 8));
  }
  for (const ReduceOp op : {ReduceOp::sum, ReduceOp::prod, ReduceOp::min, ReduceOp::max}) {
    for (const DataType type : {float8_e4m3, float8_e5m2}) {
      check_all_tables(type, op, pairs, reference_reduce(type, op, pairs));
    }
    for (const DataType type : {float16, bfloat16}) {
      const std::vector inputs{to_data(every), awkward_values(type, every.size(), random)};
      check_all_tables(type, op, inputs, reference_reduce(type, op, inputs));
    }
  }
}

template <class T>
void check_known(DataType type, ReduceOp op, std::initializer_list<T> operands, T expected) {
  for (std::size_t count = 1; count <= 130; ++count) {
    std::vector<Data> inputs;
    for (const T operand : operands) inputs.push_back(to_data(std::vector<T>(count, operand)));
    check_all_tables(type, op, inputs, to_data(std::vector<T>(count, expected)));
  }
}

TEST_CASE("known answers hold in vector bodies and tails", "[kernels]") {
  using enum DataType;
  using enum ReduceOp;
  check_known<std::int16_t>(int16, sum, {16384, 16384}, -32768);
  check_known<std::uint8_t>(uint8, min, {0, UINT8_MAX}, 0);
  check_known<std::uint16_t>(uint16, min, {UINT16_MAX, 0}, 0);
  check_known<std::uint32_t>(uint32, min, {0, UINT32_MAX}, 0);
  check_known<std::uint64_t>(uint64, min, {UINT64_MAX, 0}, 0);
  // 2048 + 1 ties to even, but is kept in fp32 until the last operand.
  check_known<std::uint16_t>(float16, sum, {0x6800, 0x3c00}, 0x6800);
  check_known<std::uint16_t>(float16, sum, {0x6800, 0x3c00, 0x3c00}, 0x6801);
  check_known<std::uint16_t>(float16, sum, {0x7bff, 0x7bff}, 0x7c00);   // Infinity.
  check_known<std::uint16_t>(bfloat16, sum, {0x4381, 0x3f80}, 0x4382);  // 258 + 1 = 260.
  check_known<std::uint8_t>(float8_e4m3, sum, {0x76, 0x76}, 0x7e);      // 224 + 224 = 448,
  check_known<std::uint8_t>(float8_e4m3, sum, {0x7e, 0x7e}, 0x7f);      // the largest.
  check_known<std::uint8_t>(float8_e5m2, prod, {0x40, 0x42}, 0x46);     // 2 * 3 = 6.
}

TEST_CASE("the default floating-point environment is set and then put back", "[kernels]") {
  std::fesetround(FE_UPWARD);
  int inside = 0;
  {
    const DefaultFloatEnvironment environment(true);
    inside = std::fegetround();
  }
  const int after = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(inside == FE_TONEAREST);
  CHECK(after == FE_UPWARD);
}

}  // namespace
}  // namespace sharp::test
