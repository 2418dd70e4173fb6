#include <array>
#include <cerrno>
#include <deque>

#include "support/catch.hpp"
#include "support/cluster.hpp"
#include "support/messages.hpp"

namespace sharp::test {
namespace {

constexpr std::size_t kSection = 2 * MiB + 5;

// One rank's part in a call that moves bytes, from rank 0 if it has a root.
struct Move : Outcome {
  Move(Cluster& cluster, Group& group, Collective collective)
      : call({.collective = collective, .count = kSection}, nullptr, group.rank(), group.size()),
        input(pattern(call.input_size, group.rank())),
        output(call.output_size) {
    group.choose_plan(call, false);
    REQUIRE(cluster[group.rank()].engine->submit(
        group, call.bind(input.data(), output.data()).value(), static_cast<Outcome*>(this), true));
  }

  PreparedCollective call;
  std::vector<std::byte> input;
  std::vector<std::byte> output;
};

struct Moves : std::deque<Move> {
  Moves(Cluster& cluster, const std::vector<Group*>& groups, Collective collective) {
    for (Group* group : groups) emplace_back(cluster, *group, collective);
  }

  void require_right(Cluster& cluster) {
    const Collective collective = front().call.collective;
    const bool has_one_each =
        collective == Collective::scatter || collective == Collective::alltoall;
    for (const Move& move : *this) cluster.await(move);
    for (std::size_t rank = 0; rank < size(); ++rank) {
      REQUIRE(at(rank).text.empty());
      if (collective == Collective::broadcast && rank == 0) continue;
      for (std::size_t from = 0; from * kSection < at(rank).output.size(); ++from) {
        const bool is_right = std::ranges::equal(
            Bytes(at(rank).output).subspan(from * kSection, kSection),
            Bytes(at(from).input).subspan(has_one_each ? rank * kSection : 0, kSection));
        REQUIRE(is_right);
      }
    }
  }
};

std::size_t copied_by_kernel(Cluster& cluster) {
  std::size_t bytes = 0;
  for (Rank rank = 0; rank < cluster.size(); ++rank) {
    bytes += cluster[rank].platform.read_bytes + cluster[rank].platform.written_bytes;
  }
  return bytes;
}

TEST_CASE("the kernel copies long data that has one reader, once", "[single copy]") {
  // With the sections that it moves. The first 4 KiB of each go through a slot.
  const auto [collective, ranks, sections] =
      GENERATE(table<Collective, Rank, std::size_t>({{Collective::broadcast, 2, 1},
                                                     {Collective::allgather, 2, 2},
                                                     {Collective::gather, 3, 2},
                                                     {Collective::scatter, 3, 2},
                                                     {Collective::alltoall, 3, 6},
                                                     {Collective::broadcast, 3, 0},
                                                     {Collective::allgather, 3, 0}}));
  Cluster cluster(ranks);
  Moves(cluster, cluster.join(), collective).require_right(cluster);
  CHECK(copied_by_kernel(cluster) == sections * (kSection - 4 * KiB));
}

TEST_CASE("both ends of a one-way transfer copy", "[single copy]") {
  Cluster cluster(2);
  const std::vector<Group*> groups = cluster.join();
  for (int call = 0; call < 4; ++call) {
    Moves(cluster, groups, Collective::broadcast).require_right(cluster);
  }
  CHECK(cluster[0].platform.written_bytes > 0);
  CHECK(cluster[1].platform.read_bytes > 0);
}

TEST_CASE("a group does without single copy if one member must", "[single copy]") {
  using Use = SingleCopyOptions::Use;
  const std::string cause = GENERATE("Yama", "seccomp", "namespace", "setting");
  Cluster cluster(3, [&](Rank rank, Settings& settings, FakePlatform& platform) {
    if (rank != 1) return;
    if (cause == "Yama") platform.read_error = EPERM;
    if (cause == "namespace") platform.read_error = ESRCH;
    if (cause == "setting") settings.single_copy.use = Use::never;
    platform.has_filter = cause == "seccomp";
  });
  for (int join = 0; join < 2; ++join) {
    const std::vector<Group*> groups = cluster.join();
    for (const Group* group : groups) {
      CHECK(group->plans().shape().copying.single_copy_threshold == SIZE_MAX);
    }
    Moves(cluster, groups, Collective::alltoall).require_right(cluster);
  }
  CHECK(copied_by_kernel(cluster) == 0);
  // A filter may kill the process for the call.
  if (cause == "seccomp") CHECK(cluster[1].platform.process_calls == 0);
}

TEST_CASE("single copy may be asked for under seccomp, and takes the highest threshold",
          "[single copy]") {
  Cluster cluster(2, [&](Rank rank, Settings& settings, FakePlatform& platform) {
    settings.single_copy = {SingleCopyOptions::Use::asked_for, rank == 0 ? 64 * KiB : 200 * KiB};
    platform.has_filter = true;
  });
  for (const Group* group : cluster.join()) {
    CHECK(group->plans().shape().copying.single_copy_threshold == 256 * KiB);
  }
}

TEST_CASE("what the kernel fails to copy after the join goes through a slot", "[single copy]") {
  Cluster cluster(2);
  const std::vector<Group*> groups = cluster.join();
  const int error = GENERATE(EFAULT, EPERM, 0);
  for (const Rank rank : {0U, 1U}) {
    cluster[rank].platform.read_error = cluster[rank].platform.write_error = error;
  }
  cluster[1].platform.has_filter = error == 0;
  for (const Collective collective : {Collective::broadcast, Collective::alltoall}) {
    Moves(cluster, groups, collective).require_right(cluster);
  }
  CHECK(copied_by_kernel(cluster) == 0);
}

TEST_CASE("a failed call ends only once its peer cannot write to the buffer", "[single copy]") {
  Cluster cluster(2);
  Moves moves(cluster, cluster.join(), Collective::broadcast);
  Move& reader = moves[1];
  const auto cancel = [&] {
    REQUIRE(cluster[1].engine->cancel_collective(static_cast<Outcome*>(&reader)));
    for (int poll = 0; poll < 1000; ++poll) cluster[1].engine->progress();
  };
  bool has_interrupted = false;
  cluster[0].platform.before_write = [&] {
    if (std::exchange(has_interrupted, true)) return;
    cancel();
    CHECK_FALSE(reader.done);
  };
  // The sender gets to each offer first.
  while (!has_interrupted && !reader.done) {
    for (const Rank rank : {1U, 0U, 0U, 0U}) cluster[rank].engine->progress();
  }
  REQUIRE(has_interrupted);
  // The write that had been claimed has found its target withdrawn.
  CHECK(cluster[0].platform.written_bytes == 0);

  cluster.await(reader);
  CHECK(reader.status == Status::canceled);
  std::ranges::fill(reader.output, std::byte{1});
  cluster.await(moves[0]);
  CHECK(std::ranges::count(reader.output, std::byte{1}) == kSection);
}

TEST_CASE("data that its sender has taken back is never a result", "[single copy]") {
  Cluster cluster(2);
  Moves moves(cluster, cluster.join(), Collective::broadcast);
  const auto sent = [&] {
    return cluster[0].engine->lanes().traffic(LaneKind::shm, Direction::send).bytes;
  };
  while (sent() < kSection) {
    for (const Rank rank : {1U, 0U}) cluster[rank].engine->progress();
  }
  // It needs nothing of the reader to end, and the reader has yet to hear of that.
  REQUIRE(cluster[0].engine->cancel_collective(static_cast<Outcome*>(&moves[0])));
  cluster[1].stopped = true;
  cluster.await(moves[0]);
  std::ranges::fill(moves[0].input, std::byte{0});
  for (int poll = 0; poll < 100; ++poll) cluster[1].engine->progress();
  cluster[1].stopped = false;
  cluster.await(moves[1]);
  CHECK(moves[1].status == Status::canceled);
}

}  // namespace
}  // namespace sharp::test
