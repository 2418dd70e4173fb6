// sharp-sim: the real engine, on more ranks than any machine here has.

#include <fmt/format.h>

#include <bit>
#include <cstdio>

#include "base/parse.hpp"
#include "sim/survey.hpp"

namespace sharp::sim {
namespace {

constexpr const char* kUsage = R"(Usage: sharp-sim scale|choices [MOST_RANKS]

Simulates collectives on 16, 64, 256... ranks, 8 to a host, over the costs of shared memory and
of the verbs lane. It goes up to 4096 ranks by default, which takes 5 GiB.

  scale     allreduce's rounds and bytes, beside their lower bounds
  choices   the cost model's choice, beside the algorithm that is fastest in the simulator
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

}  // namespace
}  // namespace sharp::sim

int main(int argc, char** argv) try {
  using namespace sharp;
  const std::string_view command = argc > 1 ? argv[1] : "";
  Rank most = 4096;
  if ((command != "scale" && command != "choices") || argc > 3 ||
      (argc == 3 && !parse_number<Rank>(argv[2], 16, kMaxMembers, most))) {
    static_cast<void>(std::fputs(sim::kUsage, stderr));
    return 2;
  }
  command == "scale" ? sim::print_scale(most) : sim::print_choices(most);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "sharp-sim: %s\n", error.what()));
  return 1;
}
