#include "plan/striped_cut.hpp"

#include <random>

#include "support/catch.hpp"

namespace sharp::test {
namespace {

TEST_CASE("chunks with stripes cover the vector evenly, in messages that fit", "[verifier]") {
  std::mt19937_64 random(17);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::uint32_t hosts = 2U << random() % 9;
    const Layout stripe{hosts * (1 + static_cast<std::uint32_t>(random() % 8)), hosts / 2};
    const std::uint32_t stripes = 2U << random() % 5;
    const std::size_t element_size = 1UL << random() % 6;
    const std::size_t transfer = kLeastTransfer << random() % 6;
    const std::size_t count = 1 + random() % (1UL << random() % 30);
    CAPTURE(stripe.blocks, stripe.widest, stripes, element_size, transfer, count);

    const StripedCut cut(stripe, stripes, transfer, count, element_size);
    const auto longest_message = [&](std::size_t elements, std::size_t blocks) {
      return (elements + blocks - 1) / blocks * stripe.widest * element_size;
    };
    REQUIRE(cut.first > 0);
    REQUIRE(longest_message(cut.first, stripe.blocks) <= transfer);
    REQUIRE(longest_message(cut.later, std::size_t{stripes} * stripe.blocks) <= transfer);
    REQUIRE(cut.first + cut.later_chunks * cut.later >= count);
    REQUIRE(cut.first + cut.later_chunks * cut.later < count + cut.later);
  }
}

}  // namespace
}  // namespace sharp::test
