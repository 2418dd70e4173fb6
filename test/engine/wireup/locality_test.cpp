#include <sched.h>

#include <algorithm>

#include "support/catch.hpp"
#include "support/cluster.hpp"
#include "support/process_state.hpp"
#include "topo/machine.hpp"

namespace sharp::test {
namespace {

using Cores = std::vector<unsigned>;

// hwloc takes this in place of the machine's own. Cores 0 to 15 have their second threads from 16.
struct Synthetic {
  ScopedEnvironment topology{
      Variables{{"HWLOC_SYNTHETIC", "pack:2 numa:2 l3:2 core:2 pu:2(indexes=2*16:1*2)"}}};
};

Cluster::Prepare pinned_to(const std::vector<Cores>& cores, Rank per_host = 100) {
  return [=](Rank rank, Settings& settings, FakePlatform& /*platform*/) {
    settings.cores = cores[rank % cores.size()];
    settings.host_id = std::to_string(rank / per_host);
  };
}

std::size_t readings(const FakePlatform& platform) {
  return static_cast<std::size_t>(std::ranges::count_if(
      platform.notes,
      [](const std::string& note) { return note.find("are pinned to") != note.npos; }));
}

TEST_CASE_METHOD(Synthetic, "one member of each host locates the others", "[join]") {
  const std::vector<Cores> cores{{0, 16}, {1}, {2, 3, 18, 19}, {4}, {8}, {0, 4}, {}, {}};
  Cluster cluster(16, pinned_to(cores, 8));
  const std::vector<Group*> groups = cluster.join();
  for (Rank rank = 0; rank < cluster.size(); ++rank) {
    CHECK(readings(cluster[rank].platform) == (rank % 8 == 4 ? 1 : 0));
    const Shape& shape = groups[rank]->plans().shape();
    CHECK(shape == groups[0]->plans().shape());
    for (const Rank first : {0U, 8U}) {
      CHECK(shape.crossing(first, first + 1) == Level::none);
      CHECK(shape.crossing(first, first + 2) == Level::cache);
      CHECK(shape.crossing(first, first + 3) == Level::node);
      CHECK(shape.crossing(first, first + 4) == Level::socket);
      CHECK(shape.crossing(first, first + 5) == Level::node);
      // Those that are not pinned are a domain of their own.
      CHECK(shape.crossing(first, first + 6) == Level::socket);
      CHECK(shape.crossing(first + 6, first + 7) == Level::none);
    }
    CHECK(shape.crossing(0, 8) == Level::host);
  }
  CHECK(cluster.sum_is_right(groups, 2));
  CHECK(cluster.sum_is_right(groups, 100'000));

  const std::vector<std::size_t> some{4, 0, 1};
  const Shape& part = cluster[0].engine->make_subgroup(*groups[0], some, 1).plans().shape();
  CHECK(part.crossing(0, 1) == Level::socket);
  CHECK(part.crossing(1, 2) == Level::none);
}

TEST_CASE_METHOD(Synthetic, "no topology is read where it could change no plan", "[join]") {
  const auto [cores, per_host] = GENERATE(table<std::vector<Cores>, Rank>(
      {{{Cores{}}, 4}, {{Cores{0, 1, 8}}, 4}, {{Cores{0}, Cores{8}}, 2}}));
  Cluster cluster(4, pinned_to(cores, per_host));
  const std::vector<Group*> groups = cluster.join();
  CHECK_FALSE(groups[0]->plans().shape().has_domains());
  for (Rank rank = 0; rank < 4; ++rank) CHECK(readings(cluster[rank].platform) == 0);
  CHECK(groups[0]->join_rounds() == 3 * 2);
}

TEST_CASE_METHOD(Synthetic, "cores that the topology lacks count as one domain", "[join]") {
  Cluster cluster(3, pinned_to({{100}, {200}, {300}}));
  const std::vector<Group*> groups = cluster.join();
  CHECK(readings(cluster[2].platform) == 1);
  CHECK_FALSE(groups[0]->plans().shape().has_domains());
  CHECK(cluster.sum_is_right(groups, 10));
}

TEST_CASE("reading the real topology finds a core's socket", "[join]") {
  const std::array core{static_cast<unsigned>(::sched_getcpu())};
  CHECK(Machine().locate(core)[index(Level::socket)] > 0);
}

TEST_CASE("a join goes on if hwloc cannot read the topology", "[join]") {
  const ScopedEnvironment no_backend(Variables{{"HWLOC_COMPONENTS", "stop"}});
  Cluster cluster(3, pinned_to({{0}, {1}, {8}}));
  const std::vector<Group*> groups = cluster.join();
  CHECK(std::ranges::count_if(cluster[2].platform.notes, [](const std::string& note) {
          return note.find("count as equally near: hwloc") != note.npos;
        }) == 1);
  CHECK_FALSE(groups[0]->plans().shape().has_domains());
  CHECK(cluster.sum_is_right(groups, 10));
}

}  // namespace
}  // namespace sharp::test
