// Members that call different things.

#include "sim/scenario.hpp"

namespace sharp::sim {
namespace {

Arguments random_call(Network& network, Rank size) {
  const Terms terms = random_terms(network, size);
  const auto collective = static_cast<Collective>(terms.collective);
  if (collective == Collective::barrier) return {};
  return {collective, DataType::uint32, reduces(collective) ? ReduceOp::sum : ReduceOp::bor,
          has_root(collective) ? static_cast<Rank>(terms.root) : 0, terms.count};
}

Arguments spoil(Network& network, Rank size, const Arguments& call) {
  while (true) {
    Arguments other = call;
    const std::uint64_t field = call.collective == Collective::barrier ? 0 : network.random(5);
    if (field == 0) other = random_call(network, size);
    if (field == 1) other.type = DataType::float32;
    if (field == 2 && reduces(call.collective)) other.op = ReduceOp::max;
    if (field == 3 && has_root(call.collective)) {
      other.root = static_cast<Rank>(network.random(size));
    }
    if (field == 4) other.count = network.random(2) == 0 ? call.count + 1 : network.random(3000);
    if (other.difference(call) != nullptr) return other;
  }
}

bool hears_from_all(const Arguments& call) {
  return !has_root(call.collective) || call.count == 0;
}

TEST_CASE("members that disagree get an error that says on what, and never a hang", "[sim]") {
  for (const std::uint64_t seed : seeds(150)) {
    Simulation world(random_network(seed, 2, 12), random_algorithms(seed));
    Network& network = world.network();
    const Works joins = world.join();
    const Arguments usual = random_call(network, world.size());
    const Arguments odd = spoil(network, world.size(), usual);
    const auto odd_rank = static_cast<Rank>(network.random(world.size()));
    CAPTURE(seed, usual.describe(), odd.describe(), odd_rank);

    const Works earlier = start_random_work(world, joins, 1);
    Works works;
    for (const Work* join : joins) {
      works.push_back(&world.start(*join, join->node == odd_rank ? odd : usual));
    }
    REQUIRE(world.finish(works, 5s));
    require_success(world, earlier);
    require_right_or(world, works, fmt::format("{} differs", usual.difference(odd)));

    // Those that only send may succeed. Whoever would have had the other side's data may not.
    for (const Work* work : works) {
      const Arguments& call = work->node == odd_rank ? odd : usual;
      const bool is_from_root =
          call.collective == Collective::broadcast || call.collective == Collective::scatter;
      const bool crosses = is_from_root ? (call.root == odd_rank) != (work->node == odd_rank)
                                        : call.root == work->node;
      if (hears_from_all(call) || crosses) REQUIRE(work->status == Status::mismatch);
    }
    const Works barriers = world.start_all(joins, Arguments{});
    REQUIRE(world.finish(barriers, 5s));
    REQUIRE(require_right_or(world, barriers, "differs") == barriers.size());
  }
}

TEST_CASE("the error has both calls, or else as much as one message tells", "[sim]") {
  const bool has_gone = GENERATE(false, true);
  Simulation world({.hosts = {0, 0}, .remote = kVerbsCosts, .is_rough = false});
  const Works joins = world.join();
  const Work& root =
      world.start(*joins[0], Arguments{Collective::broadcast, DataType::int8, ReduceOp::bor, 0, 8});
  REQUIRE(root.succeeded());
  if (has_gone) world.kill(0);
  Work& other = world.start(*joins[1],
                            Arguments{Collective::broadcast, DataType::int16, ReduceOp::bor, 0, 4});
  REQUIRE(world.finish({&other}, 5s));
  CHECK(other.text ==
        std::string("collective 0 (broadcast of 4 FI_INT16, root 0) on rank 1 of 2 failed: rank 0 "
                    "called it with other arguments: the datatype differs") +
            (has_gone ? "" : " (broadcast of 8 FI_INT8, root 0)"));
}

TEST_CASE("different members under one key are an error, and without a key a wait", "[sim]") {
  using List = std::vector<Rank>;
  const auto [odd_list, text] = GENERATE(std::pair(List{0, 1, 2, 3, 4}, "lists 5"),
                                         std::pair(List{0, 1, 2, 3, 4, 5, 6}, "lists 7"),
                                         std::pair(List{0, 2, 1, 3, 4, 5}, "in different orders"),
                                         std::pair(List{0, 1, 2, 3, 4, 6}, "different endpoints"));
  for (const std::uint64_t seed : seeds(5)) {
    CAPTURE(seed, odd_list);
    Simulation world(random_network(seed, 7, 7));
    const List usual{0, 1, 2, 3, 4, 5};
    Works keyed;
    Works plain;
    for (const Rank node : usual) {
      keyed.push_back(&world.start_join(node, node == seed % 5 ? odd_list : usual, "key"));
      plain.push_back(&world.start_join(node, node == seed % 5 ? odd_list : usual));
    }
    REQUIRE(world.finish(keyed, 5s));
    CHECK(require_right_or(world, keyed, text) == keyed.size());
    CHECK(keyed.front()->status == Status::mismatch);
    world.run_for(10s);
    CHECK(std::ranges::none_of(plain, &Work::done));
  }
}

TEST_CASE("a member that the others' keyed join leaves out is told", "[sim]") {
  Simulation world(random_network(1, 3, 3));
  require_success(world,
                  {&world.start_join(0, {0, 1}, "key"), &world.start_join(1, {0, 1}, "key")});
  Work& extra = world.start_join(2, {0, 1, 2}, "key");
  REQUIRE(world.finish({&extra}, 5s));
  CHECK_THAT(extra.text, contains("rank 2 lists 3") && contains("lists 2"));
}

TEST_CASE("a key can be used again for other members, even if one is late to close", "[sim]") {
  Simulation world(random_network(1, 3, 3));
  Works first;
  for (const Rank node : {0U, 1U, 2U}) first.push_back(&world.start_join(node, {0, 1, 2}, "key"));
  require_success(world, first);
  world.engine(0).leave(*first[0]->group);
  Work& early = world.start_join(0, {0, 1}, "key");
  world.run_for(10s);
  world.engine(1).leave(*first[1]->group);
  require_success(world, {&early, &world.start_join(1, {0, 1}, "key")});
}

TEST_CASE("a member of another wire version is refused by all", "[sim]") {
  Simulation world(random_network(2, 5, 5));
  world.network().tap = [](Packet& packet) {  // Its first message starts with its own head.
    constexpr std::size_t kInfoOffset = 8;
    const bool is_wireup_info = packet.payload.size() >= kInfoOffset + sizeof(WireupHead);
    if (packet.from == 3 && is_wireup_info) {
      copy_bytes(&packet.payload[kInfoOffset], bytes_of(WireupHead::kWireVersion + 1));
    }
  };
  Works joins;
  for (const Rank node : world.everybody()) {
    joins.push_back(&world.start_join(node, world.everybody()));
  }
  REQUIRE(world.finish(joins, 1s));
  CHECK(require_right_or(world, joins, "wire version) differs between rank 0 and rank 3") == 5);
}

}  // namespace
}  // namespace sharp::sim
