#include <algorithm>
#include <map>
#include <tuple>

#include "support/catch.hpp"
#include "support/cluster.hpp"
#include "support/plans.hpp"
#include "support/process_state.hpp"
#include "support/recorder.hpp"

namespace sharp::test {
namespace {

Cluster::Prepare forcing(const Algorithm& algorithm, Rank per_host) {
  return [&algorithm, per_host](Rank rank, Settings& settings, FakePlatform&) {
    settings.algorithm_rules = {{.collective = {}, .algorithm = &algorithm}};
    settings.host_id = std::to_string(rank / per_host);
  };
}

TEST_CASE("every algorithm is right under delay, reordering and back-pressure", "[engine]") {
  for (const Algorithm& algorithm : algorithms()) {
    for (const auto& [ranks, per_host] :
         {std::pair(1U, 1U), {2U, 2U}, {5U, 1U}, {7U, 3U}, {12U, 4U}, {19U, 19U}}) {
      Cluster cluster(ranks, forcing(algorithm, per_host), ranks);
      const std::vector<Group*> groups = cluster.join();
      for (const std::size_t count : {0U, 1U, 2U, 10U, 11U, 2049U, 150001U}) {
        CAPTURE(algorithm.name, ranks, per_host, count);
        REQUIRE(cluster.sum_is_right(groups, count));
      }
    }
  }
}

TEST_CASE("64 ranks on a host each commit under 16 MiB of shared memory", "[engine]") {
  Cluster cluster(64);
  const std::vector<Group*> groups = cluster.join();
  for (const std::size_t count : {2U, 5000U, 600000U}) CHECK(cluster.sum_is_right(groups, count));
  for (Rank rank = 0; rank < cluster.size(); ++rank) {
    CHECK(cluster[rank].platform.committed < 16 * MiB);
  }
}

TEST_CASE("the shared memory of members that have gone is given back", "[engine]") {
  Cluster cluster(4);
  const auto before = mapped_segments();
  for (const Rank guest : {1U, 2U, 3U}) {
    const std::vector<Group*> pair = cluster.join({0, guest});
    CHECK(mapped_segments() == before + 1 - guest);  // Less those of the earlier guests.
    cluster.start_sum(0, *pair[0], 3000);            // Its slot is never handed back.
    cluster[guest].stopped = true;
    cluster[guest].engine.reset();
    cluster[0].engine->leave(*pair[0]);
  }
}

TEST_CASE("groups that wait for a late member never block another", "[engine]") {
  Cluster cluster(3);
  std::vector<std::vector<Group*>> stalled(100);
  std::ranges::generate(stalled, [&] { return cluster.join(); });
  const std::vector<Group*> pair = cluster.join({0, 1});
  // With one slot each, all that the stalled groups borrow is needed by the others.
  const bool starved = GENERATE(false, true);
  for (const Rank rank : {0U, 1U, 2U}) cluster[rank].platform.out_of_shared_memory = starved;

  std::vector<Sum*> sums;
  const auto start_stalled = [&](Rank rank) {
    for (std::uint32_t i = 0; i < stalled.size(); ++i) {
      sums.push_back(&cluster.start_sum(rank, *stalled[i][rank], i % 3 == 0 ? 2 : 3000, i));
    }
  };
  start_stalled(0);
  start_stalled(1);
  const Sum& first = cluster.start_sum(0, *pair[0], 100000);
  const Sum& second = cluster.start_sum(1, *pair[1], 100000);
  cluster.await(first);
  cluster.await(second);
  CHECK(first.is_right(2));
  CHECK(second.is_right(2));
  CHECK(std::ranges::none_of(sums, &Sum::done));

  start_stalled(2);
  for (const Sum* sum : sums) {
    cluster.await(*sum);
    REQUIRE(sum->is_right(3));
  }
}

TEST_CASE("a member that stops polling does not block groups that it is not in", "[engine]") {
  Cluster cluster(3);
  std::vector<std::vector<Group*>> stalled(300);
  std::ranges::generate(stalled, [&] { return cluster.join({0, 2}); });
  const std::vector<Group*> pair = cluster.join({0, 1});

  cluster[2].stopped = true;
  for (const std::vector<Group*>& groups : stalled) cluster.start_sum(0, *groups[0], 40000);
  const Sum& sum = cluster.start_sum(0, *pair[0], 100000);
  cluster.start_sum(1, *pair[1], 100000);
  cluster.await(sum);
  CHECK(sum.is_right(2));
}

TEST_CASE("a subscriber sees both ends of every transfer", "[engine]") {
  Recorder recorder;
  Cluster cluster(4, forcing(*find_algorithm("ring"), 2));
  const std::vector<Group*> groups = cluster.join();
  for (Rank rank = 0; rank < 4; ++rank) cluster[rank].tracer.subscribe(Recorder::listen, &recorder);
  REQUIRE(cluster.sum_is_right(groups, 4));
  REQUIRE(cluster.sum_is_right(groups, 100000));

  std::map<std::tuple<std::uint64_t, Rank, Rank, int>, std::size_t> bytes;
  for (const Recorder::Entry& entry : recorder.of(SHARP_TRACE_TRANSFER)) {
    const sharp_trace_transfer& transfer = entry.as.transfer;
    REQUIRE(entry.words == "ring");
    REQUIRE(transfer.lane ==
            (transfer.rank / 2 == transfer.peer / 2 ? SHARP_LANE_SHM : SHARP_LANE_PEER));
    REQUIRE(transfer.tier == (transfer.sequence == 0 ? SHARP_TIER_SHORT : SHARP_TIER_BCOPY));
    bytes[{transfer.sequence, transfer.rank, transfer.peer, transfer.direction}] += transfer.bytes;
  }
  CHECK(bytes.size() == 16);
  for (Rank rank = 0; rank < 4; ++rank) {
    const Rank next = (rank + 1) % 4;
    CHECK(bytes[{1, rank, next, SHARP_DIRECTION_SEND}] == 400000 * 3 / 2);
    CHECK(bytes[{1, next, rank, SHARP_DIRECTION_RECEIVE}] == 400000 * 3 / 2);
  }
}

// By sender and receiver.
using PairBytes = std::map<std::pair<Rank, Rank>, std::size_t>;

// For a size that every layout divides evenly.
void add_planned_bytes(const PlanCache& plans, std::size_t bytes, PairBytes& planned) {
  const Plan& plan = plans.find({.collective = Collective::allreduce, .count = bytes}).plan;
  REQUIRE(bytes / sizeof(std::uint32_t) % plan.layout.blocks == 0);
  for (const auto [to, blocks] : sends_of(plan)) {
    planned[{plans.rank(), to}] += bytes / plan.layout.blocks * blocks;
  }
}

TEST_CASE("the bytes recorded at each end are those of the plan", "[engine]") {
  const Algorithm& algorithm = algorithms()[GENERATE(range(std::size_t{0}, algorithms().size()))];
  const Rank size = GENERATE(4U, 6U);
  const std::size_t count = GENERATE(24U, 120000U);
  CAPTURE(algorithm.name, size, count);
  Recorder recorder;
  Cluster cluster(size, forcing(algorithm, 2));
  const std::vector<Group*> groups = cluster.join();
  PairBytes planned;
  for (Rank rank = 0; rank < size; ++rank) {
    cluster[rank].tracer.subscribe(Recorder::listen, &recorder);
    add_planned_bytes(groups[rank]->plans(), count * sizeof(std::uint32_t), planned);
  }
  REQUIRE(cluster.sum_is_right(groups, count));

  PairBytes sent;
  PairBytes received;
  for (const Recorder::Entry& entry : recorder.of(SHARP_TRACE_TRANSFER)) {
    const sharp_trace_transfer& end = entry.as.transfer;
    (end.direction == SHARP_DIRECTION_SEND ? sent[{end.rank, end.peer}]
                                           : received[{end.peer, end.rank}]) += end.bytes;
  }
  CHECK(sent == planned);
  CHECK(received == planned);
  CHECK(recorder.begun == recorder.ended.size());
}

TEST_CASE("ranks that disagree on the count all get an error, and so do later calls", "[engine]") {
  const std::size_t odd_count = GENERATE(0U, 11U, 100000U);
  Cluster cluster(6, [](Rank rank, Settings& settings, FakePlatform&) {
    settings.host_id = std::to_string(rank / 4);
  });
  const std::vector<Group*> groups = cluster.join();
  std::vector<Sum*> earlier;
  std::vector<Sum*> failing;
  for (Rank rank = 0; rank < 6; ++rank) {
    earlier.push_back(&cluster.start_sum(rank, *groups[rank], 50000));
    failing.push_back(&cluster.start_sum(rank, *groups[rank], rank == 3 ? odd_count : 10));
    failing.push_back(&cluster.start_sum(rank, *groups[rank], 10));
  }
  for (const Sum* sum : failing) {
    cluster.await(*sum);
    CHECK(sum->status == Status::mismatch);
    CHECK_THAT(sum->text, contains("collective 1 (allreduce of") && contains("other arguments"));
  }
  for (const Sum* sum : earlier) CHECK(sum->is_right(6));
  CHECK(cluster.sum_is_right(cluster.join(), 10));
}

}  // namespace
}  // namespace sharp::test
