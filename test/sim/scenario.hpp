#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "sim/simulation.hpp"
#include "support/catch.hpp"

// What the simulator's tests have in common.
namespace sharp::sim {

using namespace std::chrono_literals;
using test::contains;
using Terms = tools::Exercise::Terms;

// From 0 up, or as SHARP_SIM_SEEDS=FIRST[-LAST] says: one to replay a failure, or many.
inline std::vector<std::uint64_t> seeds(std::uint64_t usual_count) {
  std::uint64_t first = 0;
  std::uint64_t last = usual_count - 1;
  if (const char* given = std::getenv("SHARP_SIM_SEEDS")) {  // NOLINT(*-mt-unsafe)
    char* rest = nullptr;
    first = std::strtoull(given, &rest, 10);
    last = *rest == '-' ? std::strtoull(rest + 1, nullptr, 10) : first;
  }
  std::vector<std::uint64_t> all;
  for (std::uint64_t seed = first; seed <= last; ++seed) all.push_back(seed);
  return all;
}

// Some ranks, scattered over some hosts, with short transfers so that little data makes many
// chunks.
inline NetworkOptions random_network(std::uint64_t seed, Rank fewest = 2, Rank most = 20) {
  std::mt19937_64 random(~seed);
  std::vector<std::uint64_t> hosts(fewest + random() % (most - fewest + 1));
  const std::uint64_t count = 1 + random() % hosts.size();
  std::ranges::generate(hosts, [&] { return random() % count; });
  TransferCosts remote = kVerbsCosts;
  remote.best_transfer = remote.max_transfer = 16 * KiB;
  return {.hosts = hosts, .remote = remote, .seed = seed};
}

// Forces one of each collective's algorithms, or leaves the choice.
inline Simulation::Prepare random_algorithms(std::uint64_t seed) {
  return [seed](Rank, Settings& settings) {
    for (std::mt19937_64 random(seed); const Collective collective : kAllCollectives) {
      const std::size_t choice = random() % (algorithms(collective).size() + 1);
      if (choice == algorithms(collective).size()) continue;
      settings.algorithm_rules.push_back(
          {.collective = collective, .algorithm = &algorithms(collective)[choice]});
    }
  };
}

inline Terms random_terms(Network& network, std::size_t size) {
  const auto collective = static_cast<Collective>(network.random(kFabricCollectives));
  const Sections sections = sections_of(collective, static_cast<Rank>(size), true);
  const std::size_t longest = 60000 / std::max(sections.input, sections.output);
  const std::size_t count = network.random(network.random(2) == 0 ? 12 : longest);
  return {static_cast<fi_collective_op>(collective), size,
          collective == Collective::barrier ? 0 : count, network.random(size),
          static_cast<tools::Exercise::Placement>(network.random(3))};
}

inline std::string rank_text(Rank rank) {
  return fmt::format("rank {} ", rank);
}

inline void append(Works& all, const Works& more) {
  all.insert(all.end(), more.begin(), more.end());
}

inline Works start_random_work(Simulation& world, const Works& joins, int collectives) {
  Works works;
  for (int i = 0; i < collectives; ++i) {
    append(works, world.start_all(joins, random_terms(world.network(), joins.size())));
  }
  return works;
}

inline void require_success(Simulation& world, const Works& works) {
  REQUIRE(world.finish(works));
  for (const Work* work : works) {
    if (!work->succeeded()) FAIL("node " << work->node << ": " << work->text);
  }
}

// Each has ended with the right result, or with an error that has this text. Returns how many
// failed.
inline std::size_t require_right_or(Simulation& world, const Works& works,
                                    const std::string& text) {
  std::size_t failures = 0;
  for (const Work* work : works) {
    if (world.network()[work->node].is_gone || work->succeeded()) continue;
    if (work->status == Status::ok || work->text.find(text) == std::string::npos) {
      FAIL("node " << work->node << " should say \"" << text << "\": " << work->text);
    }
    ++failures;
  }
  for (const Work* work : works) {
    const Network::Station& station = world.network()[work->node];
    if (!station.is_gone && !world.engine(work->node).has_work()) {
      REQUIRE(station.open_transfers == 0);
    }
  }
  return failures;
}

}  // namespace sharp::sim
