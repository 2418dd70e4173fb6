// sharp-sim: the real engine, on more ranks than any machine here has.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <ranges>

#include "base/parse.hpp"
#include "sim/crossings.hpp"
#include "sim/survey.hpp"

namespace sharp::sim {
namespace {

constexpr const char* kUsage = R"(Usage: sharp-sim scale|choices [MOST_RANKS]
       sharp-sim aggregation [MOST_HOSTS | HOSTS GBPS MIB]
       sharp-sim topology

Simulates collectives on 16, 64, 256... ranks, 8 to a host, over the costs of shared memory and
of the verbs lane. It goes up to 4096 ranks by default, which takes 5 GiB.

  scale     allreduce's rounds and bytes, beside their lower bounds
  choices   the cost model's choice, beside the algorithm that is fastest in the simulator

aggregation gives the speed-up of a long allreduce from aggregators, on 8, 32, 128... hosts of one
rank and at last on MOST_HOSTS, which is 1024 by default. All links have the same speed.
With three numbers, it takes only that many hosts, that speed and that size.

topology counts the messages and bytes that cross each level of a large host, beside the least
possible and beside the plans for ranks that are not pinned.
)";
constexpr Rank kPerHost = 8;

void print_scale(Rank most) {
  constexpr std::size_t kLong = 4 * MiB;
  fmt::print(
      "| Ranks | log2 p | Join: rounds | 8 B: rounds | 8 B: messages | 8 B: time (us) "
      "| 4 MiB: algorithm | Bytes of a rank | Bytes of a host | 4 MiB: time (us) |\n"
      "|---|---|---|---|---|---|---|---|---|---|\n");
  for (Rank ranks = 16; ranks <= most; ranks *= 4) {
    Survey survey(ranks, kPerHost);
    const Survey::Figures brief = survey.run(8);
    const Survey::Figures bulk = survey.run(kLong);
    const auto over_bound = [](std::uint64_t bytes, Rank members) {
      return static_cast<double>(bytes) / (2.0 * (members - 1) / members * kLong);
    };
    fmt::print("| {} | {} | {} | {} | {} | {:.1f} | `{}` | {:.2f} | {:.2f} | {:.0f} |\n", ranks,
               std::bit_width(ranks - 1), survey.join_rounds(), brief.rounds, brief.messages,
               brief.microseconds, bulk.algorithm, over_bound(bulk.rank_bytes, ranks),
               over_bound(bulk.host_bytes, ranks / kPerHost), bulk.microseconds);
    static_cast<void>(std::fflush(stdout));
  }
}

void print_choices(Rank most) {
  constexpr std::size_t kMostBytes = 8 * MiB;  // In one buffer.
  fmt::print(
      "| Ranks | Collective | Bytes | Chosen | Fastest | Time over the fastest's "
      "|\n|---|---|---|---|---|---|\n");
  for (Rank ranks = 16; ranks <= most; ranks *= 4) {
    Survey(ranks, kPerHost).for_each_choice(kMostBytes, [&](const Survey::Choice& choice) {
      const auto& [collective, bytes, chosen, fastest] = choice;
      fmt::print("| {} | {} | {} | `{}` | `{}` | {:.2f} |\n", ranks, name(collective), bytes,
                 chosen.algorithm, fastest.algorithm, chosen.microseconds / fastest.microseconds);
      static_cast<void>(std::fflush(stdout));
    });
  }
}

void print_gains(Rank hosts, std::uint64_t gigabits, std::size_t bytes) {
  TransferCosts remote = kVerbsCosts;
  remote.host_byte_ps = kByteMegabitPs / 1000 / gigabits;
  const double unaided = Survey(hosts, 1, remote).run(bytes).microseconds;
  for (const Rank aggregators : {hosts / 8, hosts / 2, hosts}) {
    const Survey::Figures aided = Survey(hosts, 1, remote, aggregators).run(bytes);
    fmt::print("| {} | {} | {} | {} | `{}` | {} | {:.2f} | {:.2f} | {:.2f} | {:.2f} | {:.2f} |\n",
               hosts, gigabits, bytes / MiB, aggregators, aided.algorithm, aided.stripes,
               aided.offloaded_share,
               static_cast<double>(aided.host_bytes) / static_cast<double>(bytes),
               unaided / aided.microseconds, aided.estimated_gain,
               1 + aggregators * (hosts - 2.0) / hosts / hosts);
    static_cast<void>(std::fflush(stdout));
  }
}

void print_gains_heading() {
  fmt::print(
      "| Hosts | Gb/s | MiB | Aggregators | Algorithm | Stripes | Their share "
      "| Vectors that a host sends | Speed-up | Cost model | Formula |\n"
      "|---|---|---|---|---|---|---|---|---|---|---|\n");
}

void print_aggregation(Rank most) {
  print_gains_heading();
  for (Rank hosts = 8;; hosts = std::min(4 * hosts, most)) {
    print_gains(hosts, 10, 64 * MiB);
    print_gains(hosts, 100, 64 * MiB);
    if (hosts == most) return;
  }
}

void print_crossings(const Topology& topology, Collective collective, std::size_t bytes) {
  const Crossings known = count_crossings(topology, collective, bytes);
  const Crossings blind = count_crossings(topology, collective, bytes, false);
  for (Rank outer = 1; const LevelType& type : std::views::reverse(kLevels)) {
    const Rank domains = count_domains(topology, type.level);
    if (std::exchange(outer, domains) == domains) continue;
    const Crossings::Count least = least_crossings(topology, collective, bytes, type.level);
    const Crossings::Count& ours = known.by_level[index(type.level)];
    const Crossings::Count& theirs = blind.by_level[index(type.level)];
    fmt::print("| {} | {} | `{}` | `{}` | {} | {} | {} | {} | {} | {} | {} |\n", name(collective),
               bytes, known.algorithm, blind.algorithm, type.name, least.messages, ours.messages,
               theirs.messages, least.bytes, ours.bytes, theirs.bytes);
  }
}

void print_topologies() {
  for (const Topology& topology : example_topologies()) {
    fmt::print(
        "\n{}\n\n| Collective | Bytes | Algorithm | Unpinned | Level | Least messages | Messages "
        "| Unpinned | Least bytes | Bytes | Unpinned "
        "|\n|---|---|---|---|---|---|---|---|---|---|---|\n",
        topology.name);
    print_crossings(topology, Collective::barrier, 0);
    for (const Collective collective : kCollectivesWithData) {
      if (has_parts(collective)) continue;  // They have the plans of those without.
      print_crossings(topology, collective, 8);
      print_crossings(topology, collective, MiB);
    }
  }
}

// False if the arguments are wrong.
bool run(std::string_view command, std::span<char*> numbers) {
  if (command == "topology" && numbers.empty()) {
    print_topologies();
    return true;
  }
  const bool is_of_hosts = command == "aggregation";
  const Rank limit = is_of_hosts ? Rank{aggregation::kMostAggregators} : kMaxMembers;
  Rank most = std::min<Rank>(limit, 4096);
  if (!numbers.empty() && !parse_number<Rank>(numbers[0], is_of_hosts ? 8 : 16, limit, most)) {
    return false;
  }
  if (is_of_hosts && numbers.size() == 3) {
    std::uint64_t gigabits = 0;
    std::size_t mebibytes = 0;
    if (!parse_number<std::uint64_t>(numbers[1], 1, 200, gigabits) ||
        !parse_number<std::size_t>(numbers[2], 1, 1024, mebibytes)) {
      return false;
    }
    print_gains_heading();
    print_gains(most, gigabits, mebibytes * MiB);
    return true;
  }
  if (numbers.size() > 1 || (command != "scale" && command != "choices" && !is_of_hosts)) {
    return false;
  }
  (is_of_hosts ? print_aggregation : command == "scale" ? print_scale : print_choices)(most);
  return true;
}

}  // namespace
}  // namespace sharp::sim

int main(int argc, char** argv) try {
  if (argc > 1 && sharp::sim::run(argv[1], {argv + 2, argv + argc})) return 0;
  static_cast<void>(std::fputs(sharp::sim::kUsage, stderr));
  return 2;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "sharp-sim: %s\n", error.what()));
  return 1;
}
