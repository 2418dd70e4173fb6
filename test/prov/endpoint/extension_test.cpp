// The calls of sharp/ext.h that make collectives faster: shared buffers, and run.

#include <algorithm>
#include <array>
#include <span>

#include "support/catch.hpp"
#include "support/recorder.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

std::span<std::uint32_t> allocate_words(const Node& node, std::size_t count) {
  void* memory = nullptr;
  REQUIRE(node.extension()->alloc(node.ep.get(), count * sizeof(std::uint32_t), &memory) == 0);
  return {static_cast<std::uint32_t*>(memory), count};
}

std::uint32_t word_of(std::size_t rank, std::size_t index) {
  return static_cast<std::uint32_t>((rank + 1) * (index * 2654435761U));
}

TEST_CASE("ranks with shared buffers make no staging copy, and mix with those that do",
          "[extension]") {
  const auto [ranks, sharing] =
      GENERATE(std::pair(2UL, 2UL), std::pair(2UL, 1UL), std::pair(5UL, 3UL));
  const std::size_t count = GENERATE(30001UL, 1100003UL);
  const bool in_place = GENERATE(false, true);
  CAPTURE(ranks, sharing, count, in_place);
  std::vector<Recorder> recorders(ranks);
  World world(ranks);
  const Team team = world.join();

  std::vector<std::vector<std::uint32_t>> ordinary(ranks, std::vector<std::uint32_t>(2 * count));
  std::vector<std::span<std::uint32_t>> results;
  std::vector<Call> calls(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const Node& node = world[rank];
    node.subscribe(recorders[rank]);
    const std::span buffer =
        rank < sharing ? allocate_words(node, 2 * count) : std::span(ordinary[rank]);
    for (std::size_t i = 0; i < count; ++i) buffer[i] = word_of(rank, i);
    results.push_back(buffer.subspan(in_place ? 0 : count, count));
    REQUIRE(team[rank].allreduce(buffer.data(), results[rank].data(), count, DataType::uint32,
                                 ReduceOp::sum, calls[rank]) == 0);
  }
  world.await_all(calls);

  std::vector<std::uint32_t> wanted(count);
  for (std::size_t i = 0; i < count; ++i) wanted[i] = word_of(ranks * (ranks + 1) / 2 - 1, i);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    CHECK(std::ranges::equal(results[rank], wanted));
    std::array<std::size_t, 3> sent{};  // By tier.
    for (const Recorder::Entry& entry : recorders[rank].of(SHARP_TRACE_TRANSFER)) {
      const sharp_trace_transfer& end = entry.as.transfer;
      if (end.direction == SHARP_DIRECTION_SEND) sent.at(end.tier) += end.bytes;
    }
    CAPTURE(rank, sent);
    // The others have only their share of the sum to write straight into a shared result.
    const std::size_t share = (count / ranks + 1) * sizeof(std::uint32_t);
    if (rank >= sharing) CHECK(sent[SHARP_TIER_ZCOPY] <= sharing * share);
    if (rank < sharing && !in_place) CHECK(sent[SHARP_TIER_ZCOPY] > sent[SHARP_TIER_BCOPY]);
  }
}

TEST_CASE("a rank writes its share of the sum straight into another's shared result",
          "[extension]") {
  constexpr std::size_t kCount = 16384;
  const bool in_place = GENERATE(false, true);
  World world(2, {.settings = {{"FI_SHARP_ALGO", "halving"}}});
  const Team team = world.join();
  std::vector<std::span<std::uint32_t>> results;
  std::vector<Call> calls(2);
  for (std::uint32_t rank = 0; rank < 2; ++rank) {
    const std::span input = allocate_words(world[rank], kCount);
    std::ranges::fill(input, 1 + rank);
    results.push_back(in_place ? input : allocate_words(world[rank], kCount));
    REQUIRE(team[rank].allreduce(input.data(), results[rank].data(), kCount, DataType::uint32,
                                 ReduceOp::sum, calls[rank]) == 0);
  }
  // Rank 0 has not been polled since rank 1 has called.
  CHECK(std::ranges::count(results[0], 3U) == kCount / 2);
  world.await_all(calls);
  for (const std::span result : results) CHECK(std::ranges::count(result, 3U) == kCount);
}

TEST_CASE("every algorithm is right on shared buffers", "[extension]") {
  constexpr std::size_t kCount = 150001;
  const std::size_t ranks = GENERATE(3UL, 4UL, 6UL);
  const bool in_place = GENERATE(false, true);
  const sharp_ops_ep& ops = *World(1)[0].extension();
  std::vector<std::uint32_t> wanted(kCount);
  for (std::size_t i = 0; i < kCount; ++i) wanted[i] = word_of(ranks * (ranks + 1) / 2 - 1, i);

  for (std::size_t index = 0; ops.algorithm(FI_ALLREDUCE, index) != nullptr; ++index) {
    const char* algorithm = ops.algorithm(FI_ALLREDUCE, index);
    CAPTURE(ranks, in_place, algorithm);
    World world(ranks, {.settings = {{"FI_SHARP_ALGO", algorithm}}});
    const Team team = world.join();
    std::vector<std::span<std::uint32_t>> buffers;
    std::vector<Call> calls(ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const std::span buffer = buffers.emplace_back(allocate_words(world[rank], 2 * kCount));
      std::uint32_t* input = &buffer[in_place ? 0 : kCount];
      for (std::size_t i = 0; i < kCount; ++i) input[i] = word_of(rank, i);
      REQUIRE(team[rank].allreduce(input, buffer.data(), kCount, DataType::uint32, ReduceOp::sum,
                                   calls[rank]) == 0);
    }
    world.await_all(calls);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      CHECK(std::ranges::equal(buffers[rank].first(kCount), wanted));
      CHECK(ops.free(world[rank].ep.get(), buffers[rank].data()) == 0);
    }
  }
}

TEST_CASE("a shared buffer that is taken back never gives a wrong result", "[extension]") {
  constexpr std::size_t kCount = 8192;
  World world(2);
  const Team team = world.join();
  const std::span shared = allocate_words(world[0], kCount);
  std::vector<std::uint32_t> late(kCount, 1);
  std::array<std::vector<std::uint32_t>, 2> results{late, late};
  std::vector<Call> calls(2);
  REQUIRE(team[0].allreduce(shared.data(), results[0].data(), kCount, DataType::uint32,
                            ReduceOp::sum, calls[0]) == 0);
  world[0].progress();
  REQUIRE(fi_cancel(&world[0].ep->fid, calls.data()) == 0);
  REQUIRE(world[0].await(calls[0]) == FI_ECANCELED);
  std::ranges::fill(shared, 1000);

  REQUIRE(team[1].allreduce(late.data(), results[1].data(), kCount, DataType::uint32, ReduceOp::sum,
                            calls[1]) == 0);
  CHECK(world.await(calls[1]) != 0);
}

TEST_CASE("shared buffers are zeroed, are reused, and are freed only by their endpoint",
          "[extension]") {
  World world(2);
  const sharp_ops_ep& ops = *world[0].extension();
  fid_ep* ep = world[0].ep.get();
  for (int round = 0; round < 2; ++round) {
    const std::span buffer = allocate_words(world[0], 100000);
    CHECK(std::ranges::count(buffer, 0U) == 100000);
    std::ranges::fill(buffer, 7);
    CHECK(ops.free(world[1].ep.get(), buffer.data()) == -FI_EINVAL);
    CHECK(ops.free(ep, &buffer[1]) == -FI_EINVAL);
    CHECK(ops.free(ep, buffer.data()) == 0);
    CHECK(ops.free(ep, buffer.data()) == -FI_EINVAL);
  }
  void* memory = nullptr;
  CHECK(ops.free(ep, nullptr) == 0);
  CHECK(ops.alloc(ep, 8, nullptr) == -FI_EINVAL);
  CHECK(ops.alloc(ep, SIZE_MAX, &memory) == -FI_ENOMEM);

  World apart(1, {.settings = {{"FI_SHARP_LANES", "peer"}}});
  CHECK(ops.alloc(apart[0].ep.get(), 8, &memory) == -FI_EOPNOTSUPP);
}

TEST_CASE("run has a completion only if it says that the collective is pending", "[extension]") {
  World world(2);
  const Team team = world.join();
  const sharp_ops_ep& ops = *world[0].extension();
  REQUIRE(world.reduces_correctly(team, 500));  // The first message in a slot has to map it.
  for (const std::size_t count : {1UL, 2UL, 500UL, 2UL}) {
    std::array buffers{std::vector<float>(count, 1), std::vector<float>(count, 2)};
    std::vector<Call> calls(2);
    const auto run = [&](std::size_t rank) {
      const sharp_call call{
          team[rank].address,   FI_ALLREDUCE,         FI_FLOAT, FI_SUM,      FI_ADDR_NOTAVAIL,
          buffers[rank].data(), buffers[rank].data(), count,    &calls[rank]};
      return ops.run(world[rank].ep.get(), &call);
    };
    CHECK(run(0) == SHARP_PENDING);
    CHECK(run(1) == 0);
    CHECK(world.await(calls[0]) == 0);
    world.progress(10);
    CHECK(calls[0].completions == 1);
    CHECK(calls[1].completions == 0);
    for (const std::vector<float>& buffer : buffers) {
      CHECK((buffer == std::vector<float>(count, 3)));
    }
  }
  CHECK(ops.run(world[0].ep.get(), nullptr) == -FI_EINVAL);
}

}  // namespace
}  // namespace sharp::test
