#include "engine/wireup/wireup_table.hpp"

#include "engine/wireup/agreement.hpp"
#include "support/catch.hpp"

namespace sharp::test {
namespace {

TEST_CASE("what all releases must be able to read stays where it is", "[join]") {
  CHECK(offsetof(WireupHead, wire_version) == 0);
  CHECK(offsetof(WireupHead, group) == 4);
  CHECK(offsetof(WireupHead, host) == 8);
  CHECK(offsetof(WireupHead, clock) == 16);
  CHECK(sizeof(WireupHead) == 96);
  CHECK(offsetof(Vote, veto) == 4);
  CHECK(offsetof(Vote, reason) == 8);
  CHECK(sizeof(Vote) == 248);
}

TEST_CASE("wire-up fields that are unknown, missing or cut short do no harm", "[join]") {
  constexpr auto kUnknown = static_cast<WireupTag>(99);
  WireupTable table(1, 0, {});
  table.add(kUnknown, bytes_of(std::array<char, 50>{}));
  table.add(WireupTag::liveness, bytes_of(std::uint64_t{7}));
  table.add(WireupTag::settings, bytes_of(std::array<std::uint64_t, 2>{8, 9}));
  CHECK(table.tails().size() == 18);
  CHECK(table.field<std::uint64_t>(0, WireupTag::liveness) == 7);
  CHECK(table.field<std::array<std::uint64_t, 2>>(0, WireupTag::settings)[1] == 9);
  CHECK(table.field<std::uint32_t>(0, WireupTag::liveness) == 0);
  CHECK(table.field<std::uint64_t>(0, WireupTag::lanes) == 0);

  table.heads()[offsetof(WireupHead, fields) + 1] = std::byte{255};
  CHECK(table.field<std::uint64_t>(0, WireupTag::liveness) == 0);
}

TEST_CASE("a member of another release is asked for no tail, whatever its bytes say", "[join]") {
  WireupTable table(2, 0, {});
  table.add(WireupTag::settings, bytes_of(std::array<char, 200>{}));
  const MutableBytes other = table.heads().last(sizeof(WireupHead));
  std::ranges::fill(other, std::byte{1});
  CHECK(table.tails().empty());
  CHECK_THROWS_WITH(check_agreement(table), contains("the release of sharp"));
}

}  // namespace
}  // namespace sharp::test
