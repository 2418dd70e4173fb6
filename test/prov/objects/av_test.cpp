#include <algorithm>

#include "support/catch.hpp"
#include "support/refusal.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

using Set = client::Open<fid_av_set>;
using Members = std::vector<std::size_t>;

// Node 0's addresses are the nodes' numbers.
struct Sets {
  Set of(const std::vector<fi_addr_t>& members) { return world[0].make_set(members); }

  // A set has no getter. But a join matches only if all list the same members in the same order,
  // so node 0 joins `set` while the other members join `expected`.
  bool equals(const Set& set, const Members& expected) {
    std::vector<Call> calls(expected.size());
    Team team;
    for (std::size_t rank = 0; rank < expected.size(); ++rank) {
      if (expected[rank] != 0) {
        team.push_back(world.start_join(expected[rank], expected, calls[rank]));
        continue;
      }
      fi_addr_t parent = 0;
      fid_mc* handle = nullptr;
      REQUIRE(fi_av_set_addr(set.get(), &parent) == 0);
      REQUIRE(fi_join_collective(world[0].ep.get(), parent, set.get(), 0, &handle, &calls[rank]) ==
              0);
      team.push_back({&world[0], client::Open<fid_mc>(handle), fi_mc_addr(handle)});
    }
    return std::ranges::all_of(calls, [&](const Call& call) { return world.await(call) == 0; });
  }

  World world{6, {.settings = {{"FI_SHARP_TIMEOUT", "5s"}}}};
};

fi_av_set_attr range(fi_addr_t start, fi_addr_t end, std::uint64_t stride, std::size_t count = 0,
                     std::uint64_t flags = 0) {
  return {count, start, end, stride, 0, nullptr, flags};
}

TEST_CASE_METHOD(Sets, "set operations keep the order of the man page", "[av]") {
  const Set set = of({4, 0, 2});
  REQUIRE(fi_av_set_insert(set.get(), 1) == 0);
  CHECK(equals(set, {4, 0, 2, 1}));
  REQUIRE(fi_av_set_union(set.get(), of({5, 2, 3}).get()) == 0);
  CHECK(equals(set, {4, 0, 2, 1, 5, 3}));
  REQUIRE(fi_av_set_remove(set.get(), 4) == 0);
  CHECK(equals(set, {0, 2, 1, 5, 3}));
  REQUIRE(fi_av_set_intersect(set.get(), of({3, 4, 5, 2, 0}).get()) == 0);
  CHECK(equals(set, {0, 2, 5, 3}));
  REQUIRE(fi_av_set_diff(set.get(), of({4, 2}).get()) == 0);
  CHECK(equals(set, {0, 5, 3}));

  REQUIRE(fi_av_set_union(set.get(), set.get()) == 0);
  REQUIRE(fi_av_set_intersect(set.get(), set.get()) == 0);
  CHECK(equals(set, {0, 5, 3}));
  REQUIRE(fi_av_set_diff(set.get(), set.get()) == 0);
  for (const fi_addr_t member : {3U, 0U}) REQUIRE(fi_av_set_insert(set.get(), member) == 0);
  CHECK(equals(set, {3, 0}));
}

TEST_CASE_METHOD(Sets, "a new set holds the valid addresses of its range", "[av]") {
  const Node& node = world[0];
  CHECK(equals(node.make_set(range(0, 5, 2)), {0, 2, 4}));
  CHECK(equals(node.make_set(range(0, 3, 3, 2)), {0, 3}));

  fi_addr_t removed = 2;
  REQUIRE(fi_av_remove(node.av.get(), &removed, 1, 0) == 0);
  CHECK(equals(node.make_set(range(0, 1000, 1)), {0, 1, 3, 4, 5}));
  CHECK(equals(
      node.make_set(range(FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL, 0, 0, FI_UNIVERSE | FI_BARRIER_SET)),
      {0, 1, 3, 4, 5}));
}

TEST_CASE_METHOD(Sets, "bad set operations are refused, and change nothing", "[av]") {
  const auto open = [&](fi_av_set_attr attr) {
    return [this, attr]() mutable {
      fid_av_set* set = nullptr;
      return fi_av_set(world[0].av.get(), &attr, &set, nullptr);
    };
  };
  check_refusal(FI_EINVAL, "stride", open(range(0, 3, 0)));
  check_refusal(FI_EINVAL, "start_addr <= end_addr", open(range(3, 1, 1)));
  check_refusal(FI_EINVAL, "FI_ADDR_NOTAVAIL for both", open(range(0, FI_ADDR_NOTAVAIL, 1)));
  check_refusal(FI_EINVAL, "count is 2", open(range(0, 3, 1, 2)));
  check_refusal(FI_EOPNOTSUPP, "flags", open(range(0, 3, 1, 0, FI_INJECT)));

  const Set set = of({1, 0});
  check_refusal(FI_EINVAL, "already", [&] { return fi_av_set_insert(set.get(), 1); });
  check_refusal(FI_EINVAL, "not in the AV", [&] { return fi_av_set_insert(set.get(), 77); });
  check_refusal(FI_EINVAL, "not in the set", [&] { return fi_av_set_remove(set.get(), 2); });
  check_refusal(FI_EINVAL, "another AV", [&] {
    return fi_av_set_union(set.get(), world[1].make_set(range(0, 5, 1)).get());
  });
  CHECK(equals(set, {1, 0}));
}

TEST_CASE("addresses can be looked up, printed, removed and inserted again", "[av]") {
  World world(2);
  Node& node = world[0];
  client::Name name(128);
  std::size_t size = name.size();
  REQUIRE(fi_av_lookup(node.av.get(), node.address_of[1], name.data(), &size) == 0);
  name.resize(size);
  CHECK((name == world[1].name()));
  std::array<char, 128> text{};
  size = text.size();
  CHECK_THAT(fi_av_straddr(node.av.get(), name.data(), text.data(), &size), contains("127.0.0.1"));

  REQUIRE(fi_av_remove(node.av.get(), &node.address_of[1], 1, 0) == 0);
  check_refusal(FI_EINVAL, "not in the AV", [&] {
    return fi_av_lookup(node.av.get(), node.address_of[1], text.data(), &size);
  });
  check_refusal(FI_EINVAL, "not in the AV",
                [&] { return fi_av_remove(node.av.get(), &node.address_of[1], 1, 0); });
  node.address_of[1] = node.insert(name);
  CHECK(world.reduces_correctly(world.join(), 10));
}

TEST_CASE("removing a member's address fails its group rather than misdirect it", "[av]") {
  World world(2, {.settings = {{"FI_SHARP_LANES", "peer"}}});
  const Team team = world.join();
  REQUIRE(fi_av_remove(world[0].av.get(), &world[0].address_of[1], 1, 0) == 0);
  Call call;
  REQUIRE(team[0].barrier(call) == 0);
  CHECK(world.await(call) == FI_EHOSTUNREACH);
  CHECK_THAT(call.text, contains("rank 1"));
}

}  // namespace
}  // namespace sharp::test
