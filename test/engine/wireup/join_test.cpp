#include <array>
#include <numeric>

#include "support/catch.hpp"
#include "support/cluster.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;

// Joins all nodes, and requires each to fail in the same way.
void require_failure(Cluster& cluster, Status status, const std::string& text) {
  std::vector<Rank> members(cluster.size());
  std::iota(members.begin(), members.end(), 0);
  std::vector<Outcome> outcomes(cluster.size());
  for (const Rank rank : members) cluster.start_join(rank, members, outcomes[rank]);
  for (const Outcome& outcome : outcomes) {
    cluster.await(outcome);
    CHECK(outcome.status == status);
    CHECK_THAT(outcome.text, contains(text));
  }
}

TEST_CASE("a join takes a logarithmic number of messages", "[join]") {
  Cluster cluster(
      200, [](Rank, Settings& settings, FakePlatform&) { settings.lanes = {LaneKind::peer}; });
  const std::vector<Group*> groups = cluster.join();
  // Two passes of 8 steps. The two largest batches of heads take two fragments each.
  for (Rank rank = 0; rank < cluster.size(); ++rank) CHECK(cluster[rank].wire_sends == 18);
  CHECK(cluster.sum_is_right(groups, 3));
}

TEST_CASE("members wait for one whose shared memory comes late", "[join]") {
  Cluster cluster(3);
  std::array<Outcome, 3> outcomes;
  std::vector<Group*> groups;
  for (const Rank rank : {0U, 1U, 2U}) {
    cluster.progress(2000);
    CHECK_FALSE(outcomes[0].done);
    groups.push_back(&cluster.start_join(rank, {0, 1, 2}, outcomes[rank]));
  }
  for (const Outcome& outcome : outcomes) cluster.await(outcome);
  CHECK(groups[0]->lanes().local == LaneKind::shm);
  CHECK(cluster.sum_is_right(groups, 1000));
}

TEST_CASE("when shared memory runs out on one rank, all fall back or all fail", "[join]") {
  const bool from_the_start = GENERATE(true, false);
  const bool strict = GENERATE(true, false);
  Cluster cluster(5, [&](Rank rank, Settings& settings, FakePlatform& platform) {
    platform.out_of_shared_memory = from_the_start && rank == 3;
    if (strict) settings.lanes = {LaneKind::shm};
  });
  cluster[3].platform.out_of_shared_memory = true;

  if (strict) {
    require_failure(cluster, Status::unreachable,
                    from_the_start ? "shm is off" : "shm failed on rank 3");
  } else {
    const std::vector<Group*> groups = cluster.join();
    CHECK(cluster.sum_is_right(groups, 5000));
    for (Rank rank = 0; rank < cluster.size(); ++rank) {
      CHECK(cluster[rank].engine->lanes().traffic(LaneKind::shm, Direction::send).transfers == 0);
    }
  }
  CHECK_THAT(cluster[3].platform.warnings.at(0), contains("cannot allocate shared memory"));

  // A shortage that passes leaves no trace.
  cluster[3].platform.out_of_shared_memory = false;
  if (!from_the_start) CHECK(cluster.join()[0]->lanes().local == LaneKind::shm);
}

TEST_CASE("a join fails on all members when no listed lane reaches one", "[join]") {
  Cluster cluster(3, [](Rank rank, Settings& settings, FakePlatform&) {
    settings.lanes = {LaneKind::shm};
    settings.host_id = rank == 2 ? "there" : "here";
  });
  require_failure(cluster, Status::unreachable, "shm does not leave its host");
}

TEST_CASE("settings that shape plans must be the same on all members", "[join]") {
  const bool lanes = GENERATE(true, false);
  Cluster cluster(4, [&](Rank rank, Settings& settings, FakePlatform&) {
    if (rank == 2 && lanes) settings.lanes = {LaneKind::peer};
    if (rank == 2 && !lanes) {
      settings.algorithm_rules = {{.collective = {}, .algorithm = find_algorithm("ring")}};
    }
  });
  require_failure(cluster, Status::mismatch,
                  std::string(lanes ? "FI_SHARP_LANES" : "FI_SHARP_ALGO") +
                      " differs between rank 0 and rank 2");
}

TEST_CASE("a group counts on streaming stores only if all its members use them", "[join]") {
  const Rank streamers = GENERATE(0U, 1U, 2U);
  Cluster cluster(2, [&](Rank rank, Settings& settings, FakePlatform&) {
    settings.streaming_threshold = rank < streamers ? 4 * MiB : SIZE_MAX;
  });
  for (const Group* group : cluster.join()) {
    const std::string chosen =
        group->plans().choose({.collective = Collective::allreduce, .count = 16 * MiB}).name;
    CHECK(chosen == (streamers == 2 ? "doubling" : "halving"));
  }
}

TEST_CASE("the nth join of a list matches the others' nth, and a failed one counts", "[join]") {
  Cluster cluster(3, {}, GENERATE(1U, 2U, 3U, 4U, 5U));
  constexpr std::size_t kJoins = 6;
  constexpr std::size_t kAbandoned = 2;
  std::array<std::array<Outcome, 3>, kJoins> outcomes;
  std::array<std::vector<Group*>, kJoins> groups;
  for (const Rank rank : {0U, 1U, 2U}) {
    for (std::size_t n = 0; n < kJoins; ++n) {
      groups[n].push_back(&cluster.start_join(rank, {0, 1, 2}, outcomes[n][rank]));
    }
    if (rank == 1) cluster[1].engine->leave(*groups[kAbandoned][1]);
    cluster.progress(50);
  }
  for (const Outcome& outcome : outcomes.back()) cluster.await(outcome);

  CHECK(outcomes[kAbandoned][0].status == Status::canceled);
  CHECK_THAT(outcomes[kAbandoned][2].text, contains("rank 1 closed the group"));
  CHECK_FALSE(outcomes[kAbandoned][1].done);
  for (std::size_t n = 0; n < kJoins; ++n) {
    if (n != kAbandoned) CHECK(cluster.sum_is_right(groups[n], n));
  }
}

TEST_CASE("joins that wait their turn do not time out while those before them move", "[join]") {
  Cluster cluster(2, [](Rank, Settings& settings, FakePlatform&) { settings.timeout = 5s; });
  std::array<Outcome, 10> first;
  std::array<Outcome, 10> second;
  for (Outcome& outcome : first) cluster.start_join(0, {0, 1}, outcome);
  for (Outcome& outcome : second) {
    cluster.progress(1000);
    cluster[0].platform.time += 3s;
    cluster.progress(1000);
    cluster.start_join(1, {0, 1}, outcome);
    cluster.await(outcome);
    CHECK(outcome.status == Status::ok);
  }
}

TEST_CASE("a join that times out names the member, and fails there too when it comes", "[join]") {
  Cluster cluster(2, [](Rank, Settings& settings, FakePlatform&) { settings.timeout = 5s; });
  std::array<Outcome, 2> outcomes;
  cluster.start_join(0, {0, 1}, outcomes[0]);
  cluster.progress(2000);
  CHECK_FALSE(outcomes[0].done);
  cluster[0].platform.time += 5s;
  cluster.await(outcomes[0]);
  CHECK(outcomes[0].status == Status::timed_out);
  CHECK_THAT(outcomes[0].text, contains("waiting for rank 1"));

  cluster.start_join(1, {0, 1}, outcomes[1]);
  cluster.await(outcomes[1]);
  CHECK(outcomes[1].status == Status::timed_out);
  CHECK(cluster.sum_is_right(cluster.join(), 10));
}

}  // namespace
}  // namespace sharp::test
