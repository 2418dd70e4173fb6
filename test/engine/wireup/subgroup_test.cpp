// Subgroups, which their members make at different times and with no message.

#include "engine/wireup/subgroup.hpp"

#include <deque>
#include <numeric>
#include <unordered_map>

#include "base/digest.hpp"
#include "sim/scenario.hpp"
#include "support/plans.hpp"

namespace sharp::sim {
namespace {

using Listed = std::vector<std::size_t>;

// Makes subgroups, each of which stands where the simulator expects a join.
class Family {
 public:
  explicit Family(Simulation& world) : world_(&world) {}

  Work* make(const Work* parent, const Listed& ranks, std::uint64_t key) {
    Group& group = world_->engine(parent->node).make_subgroup(*parent->group, ranks, key);
    world_->wake(parent->node);
    return &made_.emplace_back(Work{.node = parent->node, .done = true, .group = &group});
  }
  Works make_all(const Works& parents, const Listed& ranks, std::uint64_t key) {
    Works members;
    for (std::size_t i = 0; i < (ranks.empty() ? parents.size() : ranks.size()); ++i) {
      members.push_back(make(parents[ranks.empty() ? i : ranks[i]], ranks, key));
    }
    return members;
  }
  void close(const Work* member) {
    world_->engine(member->node).leave(*member->group);
    world_->wake(member->node);
  }

 private:
  Simulation* world_;
  std::deque<Work> made_;
};

Listed random_part(Network& network, std::size_t size) {
  Listed ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  for (std::size_t i = size; i > 1; --i) std::swap(ranks[i - 1], ranks[network.random(i)]);
  ranks.resize(1 + network.random(size));
  return ranks;
}

// Two keys whose duplicates of this group have one id.
std::pair<std::uint64_t, std::uint64_t> colliding_keys(const Group& parent) {
  std::unordered_map<GroupId, std::uint64_t> seen;
  for (std::uint64_t key = 0;; ++key) {
    const auto [earlier, is_new] = seen.try_emplace(Subgroup(parent, {}, key).id(), key);
    if (!is_new) return {earlier->second, key};
  }
}

TEST_CASE("subgroups work whenever each member makes them, and outlive their parents", "[sim]") {
  for (const std::uint64_t seed : seeds(25)) {
    CAPTURE(seed);
    Simulation world(random_network(seed, 2, 12), random_algorithms(seed));
    Network& network = world.network();
    Family family(world);
    Works parents = world.join();
    for (std::uint64_t generation = 0; generation < 3; ++generation) {
      const Listed ranks = random_part(network, parents.size());
      const std::vector terms{random_terms(network, ranks.size()),
                              random_terms(network, ranks.size())};
      Works members;
      Works works;
      for (const std::size_t rank : ranks) {
        members.push_back(family.make(parents[rank], ranks, generation));
        family.close(parents[rank]);
        for (const Terms& each : terms) works.push_back(&world.start(*members.back(), each));
        world.run_for(std::chrono::microseconds(network.random(2000)));
      }
      require_success(world, works);
      parents = members;
    }
  }
}

TEST_CASE("making a subgroup sends nothing, and it runs as a joined group would", "[sim]") {
  Simulation world({.hosts = {0, 0, 1, 1, 2}, .remote = kVerbsCosts});
  Family family(world);
  const Works all = world.join();
  world.run_for(1s);
  for (const Listed& ranks : std::vector<Listed>{{0, 1, 2, 3, 4}, {1, 0}, {4, 2}, {3, 0, 2}, {4}}) {
    CAPTURE(ranks);
    const Works joined = world.join({ranks.begin(), ranks.end()});
    world.run_for(1s);
    std::size_t packets = 0;
    world.network().tap = [&](const Packet& /*packet*/) { ++packets; };
    const Works members = family.make_all(all, ranks, 0);
    world.run_for(1s);
    world.network().tap = {};
    CHECK(packets == 0);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      CHECK(&members[i]->group->plans() == &joined[i]->group->plans());
      CHECK(members[i]->group->lanes().local == joined[i]->group->lanes().local);
      CHECK(members[i]->group->lanes().remote == joined[i]->group->lanes().remote);
    }
  }
}

TEST_CASE("subgroups that have one id keep their messages and failures apart", "[sim]") {
  Simulation world(random_network(3, 4, 4));
  Family family(world);
  const Works all = world.join();
  const auto [first_key, second_key] = colliding_keys(*all[0]->group);
  const bool is_first_closed = GENERATE(false, true);
  const Works first = family.make_all(all, {}, first_key);
  Works works = start_random_work(world, first, 3);
  if (is_first_closed) {
    require_success(world, works);
    for (const Work* member : first) family.close(member);
  }

  Works second;
  for (const Work* parent : all) {
    second.push_back(family.make(parent, {}, second_key));
    works.push_back(&world.start(*second.back(), Terms{FI_ALLREDUCE, 4, 30000}));
    world.run_for(1s);
  }
  require_success(world, works);
  if (is_first_closed) return;
  REQUIRE(first[0]->group->id() == second[0]->group->id());
  first[2]->group->abandon(Error(Status::canceled, "the first is given up"));
  const Works doomed = world.start_all(first, Arguments{});
  require_success(world, start_random_work(world, second, 6));
  REQUIRE(world.finish(doomed, 5s));
  CHECK(require_right_or(world, doomed, "the first is given up") == doomed.size());
}

TEST_CASE("a member that has not made a subgroup is late, and is named", "[sim]") {
  const bool has_timeout = GENERATE(false, true);
  Simulation world({.hosts = test::even_hosts(6, 2), .remote = kVerbsCosts},
                   [&](Rank, Settings& settings) {
                     if (has_timeout) settings.timeout = 65s;
                   });
  Family family(world);
  const Works all = world.join();
  const Listed ranks{5, 3, 1, 0};
  const Terms sum{FI_ALLREDUCE, 4, 3};
  Works works;
  for (const std::size_t rank : {5U, 3U, 0U}) {
    works.push_back(&world.start(*family.make(all[rank], ranks, 9), sum));
  }
  world.run_for(70s);
  const char* culprit = "rank 2, which has not called it";
  for (const Work* work : works) {
    REQUIRE_FALSE(world.warnings(work->node).empty());
    CHECK_THAT(world.warnings(work->node).front(), contains(culprit));
  }
  works.push_back(&world.start(*family.make(all[1], ranks, 9), sum));
  REQUIRE(world.finish(works, 5s));
  CHECK(require_right_or(world, works, culprit) == (has_timeout ? works.size() : 0));
}

TEST_CASE("a member that has closed a subgroup, or died before making it, is named", "[sim]") {
  for (const std::uint64_t seed : seeds(12)) {
    CAPTURE(seed);
    Simulation world(random_network(seed, 4, 9), random_algorithms(seed));
    Family family(world);
    const Works all = world.join();
    const bool dies = seed % 2 == 0;
    const Listed ranks{3, 0, 2};
    if (dies) {
      world.kill(0);
    } else {
      family.close(family.make(all[0], ranks, 1));
    }
    const Works others{family.make(all[3], ranks, 1), family.make(all[2], ranks, 1)};
    const Works works = world.start_all(others, Terms{FI_ALLREDUCE, 3, seed % 3 * 50000 + 1});
    REQUIRE(world.finish(works, 5s));
    CHECK(require_right_or(world, works, "rank 1 ") == 2);
    CHECK(works.front()->status == (dies ? Status::unreachable : Status::canceled));
    require_success(world, start_random_work(world, family.make_all(all, {2, 3, 1}, 1), 2));
  }
}

TEST_CASE("members that disagree in a subgroup fail it, and no other group", "[sim]") {
  Simulation world(random_network(2, 5, 5));
  Family family(world);
  const Works all = world.join();
  const Works members = family.make_all(all, {4, 1, 2}, 0);
  Works works;
  for (const Work* member : members) {
    const Arguments sum{Collective::allreduce, DataType::int32, ReduceOp::sum, 0, 1};
    works.push_back(&world.start(*member, member == members[1] ? Arguments{} : sum));
  }
  REQUIRE(world.finish(works, 5s));
  CHECK(require_right_or(world, works, "called it with other arguments") == works.size());
  require_success(world, start_random_work(world, all, 2));
  require_success(world, start_random_work(world, family.make_all(members, {}, 0), 2));
}

TEST_CASE("a subgroup's failure reaches a member that makes it after the others have closed it",
          "[sim]") {
  Simulation world(random_network(4, 3, 3));
  Family family(world);
  const Works all = world.join();
  for (const Work* member : {family.make(all[0], {}, 0), family.make(all[1], {}, 0)}) {
    member->group->abandon(Error(Status::canceled, "it was given up"));
    family.close(member);
  }
  world.run_for(1s);
  // A root that only sends would not find out by asking.
  const Works works{&world.start(*family.make(all[2], {}, 0), Terms{FI_BROADCAST, 3, 1, 2})};
  REQUIRE(world.finish(works, 5s));
  CHECK(require_right_or(world, works, "it was given up") == 1);
}

TEST_CASE("a root may run through thousands of subgroups before its receiver makes any", "[sim]") {
  Simulation world({.hosts = {0, 0}, .remote = kVerbsCosts, .is_rough = false});
  Family family(world);
  const Works all = world.join();
  for (const Work* parent : all) {
    for (std::uint64_t key = 0; key < 1500; ++key) {
      const Work* member = family.make(parent, {}, key);
      require_success(world, {&world.start(*member, Terms{FI_BROADCAST, 2, 1 + key % 20})});
      family.close(member);
    }
  }
}

TEST_CASE("the latest closed subgroups are remembered, and no others", "[engine]") {
  const auto closed = std::make_unique<ClosedSubgroups>();
  const auto identity = [](std::uint64_t number) { return Digest().add(number).value(); };
  for (std::uint64_t number = 0; number < 5000; ++number) closed->add(identity(number));
  std::size_t wrong = 0;
  for (std::uint64_t number = 0; number < 6000; ++number) {
    const bool is_recent = number >= 5000 - 1024 && number < 5000;
    wrong += closed->contains(identity(number)) != is_recent ? 1U : 0U;
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace sharp::sim
