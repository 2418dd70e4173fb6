// The collectives and operations of sharp_collective, in the simulator.

#include "support/any_collective.hpp"

#include <array>
#include <deque>

#include "sim/scenario.hpp"

namespace sharp::sim {
namespace {

using test::AnyCollective;

Works start_any(Simulation& world, const Works& joins, AnyCollective& call) {
  Works works;
  for (Rank rank = 0; rank < joins.size(); ++rank) {
    const AnyCollective::Member& member = call[rank];
    works.push_back(
        &world.start(*joins[rank], member.call, member.in_place, member.buf, member.result));
  }
  return works;
}

Simulation::Prepare forcing_for(Collective collective, const Algorithm& algorithm) {
  return [=, &algorithm](Rank, Settings& settings) {
    settings.algorithm_rules.push_back({.collective = collective, .algorithm = &algorithm});
  };
}

// All are in flight at once, so that the messages of one meet those of the next.
void require_all_right(Simulation& world, std::mt19937_64& random) {
  const Works joins = world.join();
  const bool is_large = joins.size() > 9;
  std::deque<AnyCollective> calls;
  std::vector<AnyCollective::Terms> terms;
  Works works;
  for (const std::size_t longest : {random() % 300, random() % (is_large ? 9000 : 110000)}) {
    for (const Collective collective : kAllCollectives) {
      if (index(collective) < kFabricCollectives && !reduces(collective) && longest >= 300) {
        continue;
      }
      terms.push_back(AnyCollective::random_terms(collective, joins.size(), longest, random));
      if (is_large) terms.back().user_size = std::min(terms.back().user_size, 1000UL);
      append(works, start_any(world, joins, calls.emplace_back(terms.back(), random())));
    }
  }
  require_success(world, works);
  for (std::size_t i = 0; i < calls.size(); ++i) {
    CAPTURE(std::string(name(terms[i].collective)), terms[i].longest, terms[i].operation,
            terms[i].user_size);
    for (Rank rank = 0; rank < joins.size(); ++rank) REQUIRE(calls[i].find_error(rank) == "");
  }
}

TEST_CASE("every collective gives the right result with any counts and operation", "[sim]") {
  for (const std::uint64_t seed : seeds(24)) {
    NetworkOptions options = random_network(seed, 1, seed % 4 == 0 ? 36 : 9);
    if (seed % 2 == 0) std::ranges::sort(options.hosts);
    options.remote.max_transfer = 32 * KiB;
    Simulation world(options, [seed](Rank rank, Settings& settings) {
      random_algorithms(seed)(rank, settings);
      settings.reproducible = seed % 5 == 4;
      if (seed % 3 == 0) settings.streaming_threshold = 4 * KiB;
    });
    CAPTURE(seed, world.size());
    std::mt19937_64 random(seed);
    require_all_right(world, random);
  }
}

TEST_CASE("short calls of all the further collectives take the fast path", "[sim]") {
  Simulation world(
      {.hosts = std::vector<std::uint64_t>(GENERATE(2UL, 5UL)), .remote = kVerbsCosts});
  const Works joins = world.join();
  for (const Collective collective : std::span(kAllCollectives).subspan(kFabricCollectives)) {
    CAPTURE(std::string(name(collective)));
    AnyCollective call({collective, joins.size(), 600, AnyCollective::Operation::non_commutative},
                       1);
    const Works works = start_any(world, joins, call);
    require_success(world, works);
    for (const Work* work : works) {
      CHECK(work->is_short);
      CHECK(call.find_error(work->node) == "");
    }
  }
}

TEST_CASE("a rank that only sends does not wait for the others", "[sim]") {
  const Collective collective = GENERATE(Collective::gatherv, Collective::scatterv,
                                         Collective::scan, Collective::exscan, Collective::reduce);
  Simulation world({.hosts = {0, 0}, .remote = kVerbsCosts});
  const Works joins = world.join();
  AnyCollective call({collective, 2, 64, AnyCollective::Operation::non_commutative, 2,
                      collective == Collective::scatterv ? 0U : 1U},
                     1);
  require_success(world, {&world.start(*joins[0], call[0].call, call[0].in_place, call[0].buf,
                                       call[0].result)});
}

// Each rank has room for any count, and all give 3 except for the part that rank 1 sends to rank 4.
TEST_CASE("two ranks that disagree on the count of a part are told so", "[sim]") {
  constexpr Rank kRanks = 6;
  constexpr std::size_t kRoom = 64 * KiB;
  const Collective collective =
      GENERATE(Collective::gatherv, Collective::scatterv, Collective::alltoallv);
  const Algorithm& algorithm = algorithms(collective)[GENERATE(0UL, 1UL)];
  // Around the end of a frame, of the first chunk, and of the second.
  const auto [sent, expected] = GENERATE(table<std::size_t, std::size_t>({{0, 1},
                                                                          {1, 0},
                                                                          {0, 40000},
                                                                          {40000, 0},
                                                                          {5, 6},
                                                                          {56, 57},
                                                                          {249, 248},
                                                                          {8192, 8193},
                                                                          {8193, 8192},
                                                                          {24576, 40960},
                                                                          {40960, 24576},
                                                                          {30000, 30001}}));
  CAPTURE(std::string(name(collective)), algorithm.name, sent, expected);
  NetworkOptions options = random_network(sent + expected);
  options.hosts = {0, 0, 1, 1, 2, 2};
  std::vector<std::byte> memory(2UL * kRanks * kRanks * kRoom);
  Simulation world(options, forcing_for(collective, algorithm));
  const Works joins = world.join();

  Works works;
  for (Rank rank = 0; rank < kRanks; ++rank) {
    std::vector<std::size_t> sends(kRanks, 3);
    std::vector<std::size_t> receives(kRanks, 3);
    if (rank == 1) sends[4] = sent;
    if (rank == 4) receives[1] = expected;
    const bool gathers = collective == Collective::gatherv;
    const sharp_collective call{sizeof call,
                                0,
                                code(collective),
                                FI_NOOP,
                                FI_UINT8,
                                FI_UINT8,
                                gathers ? 4U : 1U,
                                gathers ? sends[4] : receives[1],
                                {sends.data(), nullptr},
                                {receives.data(), nullptr},
                                {}};
    std::byte* input = &memory[2UL * rank * kRanks * kRoom];
    works.push_back(&world.start(*joins[rank], call, false, input, input + kRanks * kRoom));
  }
  REQUIRE(world.finish(works, 5s));
  CHECK(works[4]->status == Status::mismatch);
  CHECK_THAT(works[4]->text, contains("rank 1 called it with other arguments: the count") ||
                                 contains("rank 4 called it with other arguments: the count"));
}

TEST_CASE("a rank that differs in any argument of a further collective is named", "[sim]") {
  using Change = void (*)(AnyCollective::Member&);
  const auto [collective, change, text] = GENERATE(table<Collective, Change, const char*>({
      {Collective::allgatherv, [](auto& odd) { std::ranges::reverse(odd.receive_counts); },
       "the count"},
      {Collective::allgatherv, [](auto& odd) { std::ranges::fill(odd.receive_counts, 0); },
       "the count"},
      {Collective::reduce_scatterv, [](auto& odd) { std::ranges::reverse(odd.receive_counts); },
       "the count"},
      {Collective::alltoallv, [](auto& odd) { odd.call.datatype = FI_FLOAT; }, "the datatype"},
      {Collective::scatterv, [](auto& odd) { odd.call.root = 1; }, "the root"},
      {Collective::scan, [](auto& odd) { odd.call.coll = SHARP_EXSCAN; }, "the collective"},
      {Collective::exscan, [](auto& odd) { --odd.call.count; }, "the count"},
      {Collective::scan,
       [](auto& odd) {
         odd.call.op = FI_BXOR;
         odd.call.datatype = FI_UINT8;
       },
       "the op"},
      {Collective::allreduce, [](auto& odd) { odd.call.user_op.is_commutative = 1; }, "the op"},
      {Collective::allreduce, [](auto& odd) { odd.call.user_op.element_size = 1; },
       "the size of an element"},
  }));
  const std::size_t longest = GENERATE(100UL, 50000UL);
  CAPTURE(std::string(name(collective)), text, longest);
  AnyCollective call(
      {collective, 3, longest, AnyCollective::Operation::non_commutative, 2, 0, false}, 5);
  std::vector<std::byte> memory(12 * longest);
  for (Rank rank = 0; has_parts(collective) && !is_pairwise(collective) && rank < 3; ++rank) {
    std::ranges::copy(std::array{longest / 4, 1UL, 2UL}, call[rank].receive_counts.begin());
    call[rank].call.receive.displacements = nullptr;
    call[rank].buf = &memory[4 * longest * rank];
    call[rank].result = &memory[4 * longest * rank + 2 * longest];
  }
  change(call[2]);
  Simulation world(random_network(longest, 3, 3));
  const Works works = start_any(world, world.join(), call);
  REQUIRE(world.finish(works, 5s));
  CHECK(works[2]->status == Status::mismatch);
  CHECK_THAT(works[2]->text,
             contains("called it with other arguments: ") && contains(text) && contains("rank 2"));
}

}  // namespace
}  // namespace sharp::sim
