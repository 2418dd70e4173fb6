// The seven collectives besides barrier and allreduce, and reproducible reductions.

#include <bit>
#include <list>
#include <map>

#include "base/collective.hpp"
#include "support/catch.hpp"
#include "support/refusal.hpp"
#include "support/world.hpp"
#include "tools/bench/exercise.hpp"

namespace sharp::test {
namespace {

using tools::Exercise;
using enum Exercise::Placement;

const std::multimap<fi_collective_op, std::string>& algorithms() {
  static const std::multimap<fi_collective_op, std::string> all{
      {FI_BROADCAST, "tree"},
      {FI_BROADCAST, "chain"},
      {FI_REDUCE, "tree"},
      {FI_REDUCE, "chain"},
      {FI_GATHER, "tree"},
      {FI_GATHER, "direct"},
      {FI_SCATTER, "tree"},
      {FI_SCATTER, "direct"},
      {FI_ALLGATHER, "bruck"},
      {FI_ALLGATHER, "ring"},
      {FI_ALLGATHER, "direct"},
      {FI_REDUCE_SCATTER, "tree"},
      {FI_REDUCE_SCATTER, "ring"},
      {FI_REDUCE_SCATTER, "direct"},
      {FI_ALLTOALL, "bruck"},
      {FI_ALLTOALL, "direct"},
      {FI_ALLGATHER, "hierarchical"},
      {FI_REDUCE_SCATTER, "hierarchical"}};
  return all;
}

// Any number of calls in flight at once, on a team whose ranks are the world's nodes.
class Batch {
 public:
  Batch(const World& world, const Team& team) : world_(&world), team_(&team) {}

  void post(const Exercise::Terms& terms) {
    ++round_;
    for (std::size_t rank = 0; rank < team_->size(); ++rank) {
      const Membership& member = (*team_)[rank];
      auto& [exercise, call] = parts_.emplace_back(Exercise(terms, rank), Call());
      exercise.fill(round_);
      REQUIRE(exercise.post(member.node->ep.get(), member.address,
                            member.node->address_of[terms.root], &call) == 0);
    }
  }

  void check() {
    for (const auto& [exercise, call] : parts_) {
      REQUIRE(world_->await(call) == 0);
      REQUIRE(exercise.find_error().value_or("right") == "right");
    }
    for (const auto& [exercise, call] : parts_) REQUIRE(call.completions == 1);
    parts_.clear();
  }

 private:
  const World* world_;
  const Team* team_;
  std::uint32_t round_ = 0;
  std::list<std::pair<Exercise, Call>> parts_;
};

TEST_CASE("every algorithm of every collective is right on each lane", "[collectives][each lane]") {
  const std::string lane = GENERATE(from_range(lanes_under_test()));
  // Between them, these force each algorithm.
  const std::string rules = GENERATE("tree,bruck", "chain,ring,direct", "direct", "hierarchical");
  World world(3, {.settings = {{"FI_SHARP_LANES", lane},
                               {"FI_SHARP_ALGO", rules},
                               {"FI_SHARP_VERBS_THRESHOLD", "0"}}});
  const Team team = world.join();
  Batch batch(world, team);
  for (const auto& [collective, algorithm] : algorithms()) {
    if (team[0].algorithm_for(collective, 4) != algorithm) continue;
    for (const std::size_t count : {0U, 1U, 3001U, 200003U}) {
      CAPTURE(lane, kCollectiveNames.at(collective), algorithm, count);
      const std::uint64_t before =
          world[2].traffic(lane.c_str()).sends + world[2].traffic(lane.c_str()).receives;
      batch.post({collective, 3, count, count % 3, count > 5000 ? same_pointer : apart});
      batch.check();
      REQUIRE(world[2].traffic(lane.c_str()).sends + world[2].traffic(lane.c_str()).receives >
              before);
    }
  }
}

TEST_CASE("every algorithm is right on uneven hosts, with any root and in place", "[collectives]") {
  const std::vector<int> hosts =
      GENERATE(std::vector{0}, std::vector{0, 1, 0, 2, 1, 0, 2, 0}, std::vector{0, 1, 2, 3, 4, 4});
  std::size_t tried = 0;
  for (const std::string rules : {"tree,bruck", "chain,ring,direct", "direct", "hierarchical"}) {
    // Other tests write results through the caches.
    World world(hosts.size(),
                {.settings = {{"FI_SHARP_ALGO", rules}, {"FI_SHARP_STREAMING_THRESHOLD", "64"}},
                 .hosts = hosts});
    const Team team = world.join();
    Batch batch(world, team);
    for (const auto& [collective, algorithm] : algorithms()) {
      if (team[0].algorithm_for(collective, 4) != algorithm) continue;
      CAPTURE(kCollectiveNames.at(collective), algorithm, hosts);
      ++tried;
      for (const auto placement : {apart, same_pointer, own_section}) {
        for (std::size_t root = 0; root < hosts.size(); ++root) {
          batch.post({collective, hosts.size(), 1 + root * 5, root, placement});
        }
        batch.post({collective, hosts.size(), 70001, hosts.size() - 1, placement});
        batch.check();
      }
    }
  }
  CHECK(tried >= algorithms().size());
}

TEST_CASE("in a group of AV entries 1, 3 and 5, ranks count from 0 and roots are addresses",
          "[collectives]") {
  World world(6);
  const Team team = world.join({1, 3, 5});
  const std::array<std::uint32_t, 3> inputs{1, 3, 5};
  std::array<std::uint32_t, 3> gathered{};
  std::vector<Call> calls(3);
  for (std::size_t rank = 0; rank < 3; ++rank) {
    const Node& node = *team[rank].node;
    REQUIRE(fi_gather(node.ep.get(), &inputs[rank], 1, nullptr,
                      rank == 2 ? gathered.data() : nullptr, nullptr, team[rank].address,
                      node.address_of[5], FI_UINT32, 0, &calls[rank]) == 0);
  }
  world.await_all(calls);
  CHECK(gathered == inputs);
}

TEST_CASE("hundreds of mixed collectives may be in flight", "[collectives]") {
  World world(5, {.hosts = {0, 0, 1, 1, 1}});
  const Team team = world.join();
  Batch batch(world, team);
  std::mt19937_64 random(1);
  for (int call = 0; call < 400; ++call) {
    // Runs of one kind, in which some ranks get far ahead of the others.
    batch.post({static_cast<fi_collective_op>(call / 20 % 9), 5,
                random() % 16 == 0 ? random() % 50000 : random() % 50,
                static_cast<std::size_t>(call / 40 % 5)});
  }
  batch.check();
}

TEST_CASE("the root is an address, and members that disagree on it get no data", "[collectives]") {
  World world(3);
  const Team team = world.join({2, 0});
  std::array<std::uint32_t, 2> values{5, 6};
  std::array<Call, 2> calls;
  const auto broadcast = [&](std::size_t rank, std::size_t root_node) {
    return fi_broadcast(team[rank].node->ep.get(), &values.at(rank), 1, nullptr, team[rank].address,
                        team[rank].node->address_of[root_node], FI_UINT32, 0, &calls.at(rank));
  };
  check_refusal(FI_EINVAL, "is not a member", [&] { return broadcast(0, 1); });

  REQUIRE(broadcast(0, 2) == 0);
  std::array<std::uint32_t, 2> gathered{};
  REQUIRE(fi_gather(team[1].node->ep.get(), &values[1], 1, nullptr, gathered.data(), nullptr,
                    team[1].address, team[1].node->address_of[0], FI_UINT32, 0, &calls[1]) == 0);
  CHECK(world.await(calls[1]) == FI_EINVAL);
  CHECK(gathered[0] == 0);
}

TEST_CASE("buffers that overlap wrongly, or are missing, are refused", "[collectives]") {
  World world(2);
  const Team team = world.join();
  fid_ep* ep = world[1].ep.get();
  const fi_addr_t group = team[1].address;
  const fi_addr_t self = world[1].address_of[1];
  std::array<std::uint32_t, 16> data{};
  const auto allgather = [&](const void* buf, std::size_t count, fi_datatype type = FI_UINT32) {
    return fi_allgather(ep, buf, count, nullptr, data.data(), nullptr, group, type, 0, nullptr);
  };
  check_refusal(FI_EINVAL, "fi_allgather: buf and result overlap",
                [&] { return allgather(&data[3], 2); });
  check_refusal(FI_EINVAL, "buf is null", [&] { return allgather(nullptr, 2); });
  check_refusal(FI_EMSGSIZE, "more than memory",
                [&] { return allgather(&data[8], std::size_t{1} << 54); });
  check_refusal(FI_EOPNOTSUPP, "datatype", [&] { return allgather(&data[8], 1, FI_VOID); });
  check_refusal(FI_EINVAL, "fi_gather: result is null", [&] {
    return fi_gather(ep, data.data(), 1, nullptr, nullptr, nullptr, group, self, FI_UINT32, 0,
                     nullptr);
  });
  check_refusal(FI_EOPNOTSUPP, "fi_reduce: FI_BXOR has no meaning", [&] {
    return fi_reduce(ep, data.data(), 1, nullptr, &data[8], nullptr, group, self, FI_FLOAT, FI_BXOR,
                     0, nullptr);
  });
}

// As docs/fi_sharp.md gives it.
Data reduce_in_documented_order(DataType type, std::vector<Data> values) {
  const auto add = [&](std::size_t to, std::size_t from) {
    values[to] = reference_reduce(type, ReduceOp::sum, std::vector{values[to], values[from]});
  };
  const std::size_t core = std::bit_floor(values.size());
  for (std::size_t rank = core; rank < values.size(); ++rank) add(rank - core, rank);
  for (std::size_t gap = 1; gap < core; gap *= 2) {
    for (std::size_t rank = 0; rank < core; rank += 2 * gap) add(rank, rank + gap);
  }
  return values[0];
}

TEST_CASE("reproducible sums have the documented bits at any size, on any lane and placement",
          "[collectives]") {
  const auto [lanes, hosts] =
      GENERATE(table<std::string, std::vector<int>>({{"shm", {0, 0, 0, 0, 0, 0}},
                                                     {"peer", {0, 0, 0, 0, 0, 0}},
                                                     {"shm,peer", {0, 1, 2, 1, 0, 1}},
                                                     {"shm,peer", {1, 0, 1}}}));
  const std::size_t size = hosts.size();
  World world(size, {.settings = {{"FI_SHARP_LANES", lanes},
                                  {"FI_SHARP_REPRODUCIBLE", "1"},
                                  {"FI_SHARP_ALGO", "ring"}},
                     .hosts = hosts});
  const Team team = world.join();
  std::mt19937_64 random(1);
  std::normal_distribution<float> normal;
  for (const std::size_t each : {5U, 50001U}) {
    CAPTURE(lanes, hosts, each);
    std::vector<Data> inputs;
    for (std::size_t rank = 0; rank < size; ++rank) {
      std::vector<float> values(each * size);
      std::ranges::generate(values, [&] { return normal(random); });
      inputs.push_back(to_data(values));
    }
    const Data expected = reduce_in_documented_order(DataType::float32, inputs);
    REQUIRE(expected != reference_reduce(DataType::float32, ReduceOp::sum, inputs));
    CHECK(world.allreduce(team, DataType::float32, ReduceOp::sum, inputs) ==
          std::vector(size, expected));

    Data reduced(expected.size());
    Data scattered(expected.size());
    std::vector<Call> calls(2 * size);
    for (std::size_t rank = 0; rank < size; ++rank) {
      const Node& node = world[rank];
      REQUIRE(fi_reduce(node.ep.get(), inputs[rank].data(), each * size, nullptr,
                        rank == 2 ? reduced.data() : nullptr, nullptr, team[rank].address,
                        node.address_of[2], FI_FLOAT, FI_SUM, 0, &calls[rank]) == 0);
      REQUIRE(fi_reduce_scatter(node.ep.get(), inputs[rank].data(), each, nullptr,
                                &scattered[rank * each * sizeof(float)], nullptr,
                                team[rank].address, FI_FLOAT, FI_SUM, 0, &calls[size + rank]) == 0);
    }
    world.await_all(calls);
    CHECK(reduced == expected);
    CHECK(scattered == expected);
  }
}

TEST_CASE("members must agree on reproducibility", "[collectives]") {
  World world(2, {.by_node = {{{"FI_SHARP_REPRODUCIBLE", "yes"}}, {}}});
  CHECK_THROWS_WITH(world.join(), contains("FI_SHARP_REPRODUCIBLE"));
}

}  // namespace
}  // namespace sharp::test
