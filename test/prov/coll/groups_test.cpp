#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/recorder.hpp"
#include "support/refusal.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

// An in-place sum in which each rank brings its own multiple of `seed`.
struct Sum {
  Sum(const Team& team, std::size_t rank, std::size_t count, std::uint64_t seed)
      : data(count, seed * (rank + 1)), expected(seed * team.size() * (team.size() + 1) / 2) {
    REQUIRE(team[rank].allreduce(data.data(), data.data(), count, DataType::uint64, ReduceOp::sum,
                                 call) == 0);
  }

  bool is_right(const World& world) const {
    return world.await(call) == 0 && std::ranges::count(data, expected) == std::ssize(data);
  }

  std::vector<std::uint64_t> data;
  std::uint64_t expected;
  Call call;
};

Membership make_subgroup(const Membership& parent, const std::vector<std::size_t>& ranks,
                         std::uint64_t key) {
  Node& node = *parent.node;
  fid_mc* made = nullptr;
  REQUIRE(node.extension()->subgroup(node.ep.get(), parent.address,
                                     ranks.empty() ? nullptr : ranks.data(), ranks.size(), key,
                                     &made) == 0);
  return {&node, client::Open<fid_mc>(made), fi_mc_addr(made)};
}

TEST_CASE("a subgroup needs no join, uses its parent's lanes, and is traced", "[groups]") {
  Recorder recorder;
  World world(4, {.hosts = {0, 0, 1, 1}});
  Team all = world.join();
  world[3].subscribe(recorder);
  const std::vector<std::size_t> ranks{3, 0, 2};
  Team part;
  for (const std::size_t rank : ranks) part.push_back(make_subgroup(all[rank], ranks, 5));
  all.clear();
  CHECK(world.reduces_correctly(part, 100000));
  CHECK(world[3].traffic("shm").sends > 0);
  CHECK(world[0].traffic("peer").sends > 0);
  CHECK(world[1].traffic("peer").receives + world[1].traffic("shm").receives == 0);

  // The root is an address in the AV, as in any group. It sends before the others have a group.
  Team copy;
  std::vector<Call> calls(3);
  std::vector<std::vector<int>> data{std::vector(3000, 7), std::vector(3000, 0),
                                     std::vector(3000, 0)};
  for (std::size_t rank = 0; rank < 3; ++rank) {
    const Membership& member = copy.emplace_back(make_subgroup(part[rank], {}, 5));
    REQUIRE(fi_broadcast(member.node->ep.get(), data[rank].data(), 3000, nullptr, member.address,
                         member.node->address_of[3], FI_INT32, 0, &calls[rank]) == 0);
    world.progress(2000);
  }
  world.await_all(calls);
  CHECK(std::ranges::count(data, std::vector(3000, 7)) == 3);

  part.clear();
  CHECK(recorder.of(SHARP_TRACE_JOIN).empty());
  const sharp_trace_group traced = recorder.of(SHARP_TRACE_GROUP).back().as.group;
  CHECK(traced.group == recorder.of(SHARP_TRACE_COLLECTIVE).front().as.collective.group);
  CHECK((traced.rank == 0 && traced.size == 3));
}

TEST_CASE("a subgroup's bad ranks and used keys are refused", "[groups]") {
  World world(3);
  const Team all = world.join();
  fid_mc* made = nullptr;
  const auto refuses = [&](const char* words, fi_addr_t parent, const std::size_t* ranks,
                           std::size_t count) {
    check_refusal(FI_EINVAL, words, [&] {
      return world[0].extension()->subgroup(world[0].ep.get(), parent, ranks, count, 1, &made);
    });
  };
  const fi_addr_t parent = all[0].address;
  const std::array<std::size_t, 5> ranks{3, 0, 1, 2, 2};
  refuses("is not an open group", all[1].address, nullptr, 0);
  refuses("give ranks and their count", parent, nullptr, 2);
  refuses("its parent has 3 members", parent, ranks.data(), 2);
  refuses("lists rank 2 twice", parent, &ranks[1], 4);
  refuses("only members may make it", parent, &ranks[2], 2);
  Membership first = make_subgroup(all[0], {}, 1);
  refuses("key 1 has been used", parent, &ranks[1], 3);
  first.handle.reset();
  refuses("key 1 has been used", parent, nullptr, 0);
  CHECK(made == nullptr);
}

TEST_CASE("a subset joins while the other endpoints call nothing", "[groups]") {
  World world(6);
  const Team odd = world.join({1, 3, 5});
  CHECK(world.reduces_correctly(odd, 100));
  CHECK(world.reduces_correctly(world.join({5, 0, 3, 1}), 100));
  CHECK(world[2].traffic("shm").receives == 0);

  // An existing group may be named as the parent.
  Call call;
  fid_mc* child = nullptr;
  const std::array self{world[1].address_of[1]};
  REQUIRE(fi_join_collective(world[1].ep.get(), odd[0].address, world[1].make_set(self).get(), 0,
                             &child, &call) == 0);
  CHECK(world.await(call) == 0);
  CHECK(fi_close(&child->fid) == 0);
}

TEST_CASE("a member's messages may come before its address is known", "[groups]") {
  World world(2);
  REQUIRE(fi_av_remove(world[1].av.get(), &world[1].address_of[0], 1, 0) == 0);
  std::vector<Call> calls(2);
  Team team;
  team.push_back(world.start_join(0, {0, 1}, calls[0]));
  world.progress(20000);
  world[1].address_of[0] = world[1].insert(world[0].name());
  team.push_back(world.start_join(1, {0, 1}, calls[1]));
  world.await_all(calls);
  CHECK(world.reduces_correctly(team, 5));
}

TEST_CASE("keyed joins match by key, in whatever order they are made", "[groups]") {
  World world(2);
  std::vector<Call> calls(4);
  Team red;
  Team blue;
  red.push_back(world.start_join(0, {0, 1}, calls[0], "red"));
  blue.push_back(world.start_join(0, {0, 1}, calls[1], "blue"));
  blue.push_back(world.start_join(1, {0, 1}, calls[2], "blue"));
  red.push_back(world.start_join(1, {0, 1}, calls[3], "red"));
  world.await_all(calls);
  CHECK(world.reduces_correctly(red, 3));
  CHECK(world.reduces_correctly(blue, 4));
}

TEST_CASE("thousands of live groups are small, and all work at once", "[groups]") {
  const std::string lane = GENERATE(from_range(lanes_under_test()));
  World world(3, {.settings = {{"FI_SHARP_LANES", lane}}});
  std::vector<Team> teams(3000);
  teams[0] = world.join();
  const std::size_t heap = heap_in_use();
  std::generate(teams.begin() + 1, teams.end(), [&] { return world.join(); });
  CHECK((heap_in_use() - heap) / teams.size() / 3 < 2048);

  // Each rank goes through the groups in another order.
  std::vector<std::size_t> order(teams.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(1);
  std::deque<Sum> sums;
  for (std::size_t rank = 0; rank < 3; ++rank) {
    std::ranges::shuffle(order, random);
    for (const std::size_t i : order) {
      sums.emplace_back(teams[i], rank, i % 100 == 0 ? 20000 : i % 9, i);
    }
  }
  for (const Sum& sum : sums) REQUIRE(sum.is_right(world));
}

TEST_CASE("long collectives on thousands of groups do not use up the inner receives", "[huge]") {
  const std::string inner = GENERATE(as<std::string>(), "tcp;ofi_rxm", plain_tcp());
  [[maybe_unused]] const IgnoreLeaks of_net;
  World world(2, {.settings = {{"FI_SHARP_LANES", "peer"},
                               {"FI_SHARP_PEER_PROVIDER", inner},
                               {"FI_SHARP_ALGO", "doubling"}}});
  std::vector<Team> teams(2200);
  std::ranges::generate(teams, [&] { return world.join(); });
  std::deque<Sum> sums;
  for (std::size_t i = 0; i < teams.size(); ++i) sums.emplace_back(teams[i], 0, 8200, i);
  for (std::size_t i = teams.size(); i-- > 0;) sums.emplace_back(teams[i], 1, 8200, i);
  for (const Sum& sum : sums) REQUIRE(sum.is_right(world));
}

TEST_CASE("many collectives are in flight on overlapping groups", "[groups]") {
  World world(4, {.hosts = {0, 0, 1, 1}});
  const std::array teams{world.join(), world.join({3, 1}), world.join({0, 1}),
                         world.join({2, 0, 3})};
  std::deque<Sum> sums;
  for (std::size_t rank = 0; rank < 4; ++rank) {
    for (const Team& team : teams) {
      for (std::size_t i = 0; i < 300 && rank < team.size(); ++i) {
        sums.emplace_back(team, rank, i % 50 == 0 ? 150000 : i, i);
      }
    }
    world.progress(100);
  }
  for (const Sum& sum : sums) REQUIRE(sum.is_right(world));
}

TEST_CASE("sequence numbers outlast their 16 bits on the wire", "[groups]") {
  World world(2);
  const Team team = world.join();
  for (std::uint64_t i = 0; i < 70000; ++i) {
    const Sum first(team, 0, 1 + i % 3, i);
    const Sum second(team, 1, 1 + i % 3, i);
    if (!first.is_right(world) || !second.is_right(world)) FAIL("collective " << i);
  }
}

TEST_CASE("joining and closing again and again takes no more memory or descriptors", "[groups]") {
  World world(2);
  const auto cycle = [&](std::size_t times) {
    for (std::size_t i = 0; i < times; ++i) {
      std::vector<Call> calls(2);
      Team team;
      for (const std::size_t rank : {0U, 1U}) {
        team.push_back(world.start_join(rank, {0, 1}, calls[rank], std::to_string(i + times)));
      }
      world.await_all(calls);
      if (!world.reduces_correctly(team, 20)) FAIL("cycle " << i);
    }
  };
  cycle(200);
  const std::size_t descriptors = count_entries("/proc/self/fd");
  const std::size_t heap = heap_in_use();
  cycle(5000);
  CHECK(heap_in_use() < heap + 20000);
  CHECK(count_entries("/proc/self/fd") == descriptors);
}

TEST_CASE("closing a group cancels its work on all members, and frees their buffers",
          "[groups][each lane]") {
  const std::string lane = GENERATE(from_range(lanes_under_test()));
  World world(3, {.settings = {{"FI_SHARP_LANES", lane}}});
  const Team other = world.join();
  for (const std::size_t polls : {0U, 1U, 2U, 3U, 5U, 8U}) {
    Team team = world.join();
    std::deque<Sum> sums;
    for (std::size_t i = 0; i < 6; ++i) sums.emplace_back(team, i % 3, i < 3 ? 2000000 : 1, 1);
    world.progress(polls);
    team[1].handle.reset();

    for (Sum& sum : sums) {
      CAPTURE(lane, polls);
      REQUIRE(world.await(sum.call) == FI_ECANCELED);
      std::ranges::fill(sum.data, 77);
    }
    CHECK_THAT(sums.back().call.text, contains("rank 1"));
    REQUIRE(world.reduces_correctly(other, 200000));
    for (const Sum& sum : sums) REQUIRE(std::ranges::count(sum.data, 77) == std::ssize(sum.data));
  }
}

TEST_CASE("an endpoint closes with collectives and joins in flight", "[groups]") {
  const std::string lane = GENERATE("shm", "peer");
  World world(3, {.settings = {{"FI_SHARP_LANES", lane}}});
  const Team team = world.join();
  Call never;
  const Membership joining = world.start_join(0, {0, 2}, never);
  const Sum leaving(team, 0, 500000, 1);
  const Sum staying(team, 1, 500000, 1);
  world.progress(100);
  CHECK(fi_close(&world[0].ep.release()->fid) == 0);
  CHECK(world.await(staying.call) != 0);
  CHECK_THAT(staying.call.text, contains("rank 0"));
  CHECK(leaving.call.completions == 0);
  CHECK(world.reduces_correctly(world.join({1, 2}), 1000));
}

TEST_CASE("an endpoint closes at any point of a long transfer", "[groups]") {
  for (std::size_t polls = 0; polls < 8; ++polls) {
    World world(2, {.settings = {{"FI_SHARP_LANES", "peer"}, {"FI_SHARP_TIMEOUT", "2s"}}});
    const Team team = world.join();
    const Sum leaving(team, 0, 4000000, 1);
    const Sum staying(team, 1, 4000000, 1);
    world.progress(polls);
    const std::jthread closer([&] { fi_close(&world[0].ep.release()->fid); });
    CHECK(world[1].await(staying.call) != 0);
  }
}

TEST_CASE("a join whose send fails still counts", "[groups]") {
  World world(2);
  std::vector<Call> failed(2);
  const Membership first = world.start_join(0, {0, 1}, failed[0]);
  REQUIRE(fi_av_remove(world[0].av.get(), &world[0].address_of[1], 1, 0) == 0);
  CHECK(world.await(failed[0]) == FI_EHOSTUNREACH);

  world[0].address_of[1] = world[0].insert(world[1].name());
  const Membership second = world.start_join(1, {0, 1}, failed[1]);
  CHECK(world.reduces_correctly(world.join(), 10));
  CHECK(failed[1].error == FI_EHOSTUNREACH);
}

TEST_CASE("a closed group leaves no event behind", "[groups]") {
  World world(1);
  Call call;
  {
    const Membership member = world.start_join(0, {0}, call);
    fi_cq_read(world[0].cq.get(), nullptr, 0);
    REQUIRE(fi_eq_read(world[0].eq.get(), nullptr, nullptr, 0, FI_PEEK) == 0);
  }
  world.progress();
  CHECK(call.completions == 0);
}

TEST_CASE("a time-out does not depend on how often the application polls", "[groups]") {
  World world(2, {.settings = {{"FI_SHARP_TIMEOUT", "200ms"}}});
  const Team team = world.join();
  Call call;
  REQUIRE(team[0].barrier(call) == 0);
  for (int poll = 0; poll < 10 && call.completions == 0; ++poll) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    world[0].progress();
  }
  CHECK(call.error == FI_ETIMEDOUT);
}

TEST_CASE("a join that fails says why in the EQ of every member", "[groups]") {
  World world(3,
              {.settings = {{"FI_SHARP_LANES", "shm,verbs"}, {"FI_SHARP_VERBS_PORTS", "nonesuch"}},
               .hosts = {0, 0, 1}});
  std::vector<Call> calls(3);
  Team team;
  for (const std::size_t rank : {0U, 1U, 2U}) {
    team.push_back(world.start_join(rank, {0, 1, 2}, calls[rank]));
  }
  for (const Call& call : calls) {
    CHECK(world.await(call) == FI_EHOSTUNREACH);
    CHECK_THAT(call.text, contains("FI_SHARP_LANES") && contains("shm does not leave its host") &&
                              contains("verbs is off"));
  }
  CHECK_THAT(calls[0].text, contains(world[0].lane_state("verbs").why_off));
  CHECK(world[0].lane_state("shm").why_off == nullptr);
  CHECK(team[0].barrier(calls[0]) == -FI_EOPBADSTATE);
  CHECK(world.reduces_correctly(world.join({0, 1}), 10));
}

}  // namespace
}  // namespace sharp::test
