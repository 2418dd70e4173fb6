#include <array>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

TEST_CASE("the counter sees the provider's allocations", "[steady state]") {
  World world(1);
  const client::Open<fid_av_set> set = world[0].make_set(world[0].address_of);
  Call call;
  fid_mc* handle = nullptr;
  const std::size_t before = allocations();
  fi_join_collective(world[0].ep.get(), FI_ADDR_NOTAVAIL, set.get(), 0, &handle, &call);
  CHECK(allocations() > before);
  CHECK(fi_close(&handle->fid) == 0);
}

TEST_CASE("collectives allocate nothing once warm", "[steady state]") {
  const auto [ranks, lanes] = GENERATE(std::pair(1UL, "shm"), std::pair(2UL, "shm"),
                                       std::pair(5UL, "shm"), std::pair(3UL, "peer"));
  World world(ranks, {.settings = {{"FI_SHARP_LANES", lanes}}});
  const std::array teams{world.join(), world.join()};
  constexpr std::array kCounts{0UL, 2UL, 500UL, 30000UL, 700000UL};
  std::vector<std::vector<float>> buffers(2 * ranks, std::vector<float>(kCounts.back()));
  std::vector<Call> calls(4 * ranks);

  // Nothing in here allocates, unless the provider or the inner provider does.
  bool failed = false;
  const auto run = [&](std::size_t rounds) {
    for (std::size_t round = 0; round < rounds * kCounts.size(); ++round) {
      for (std::size_t i = 0; i < 2 * ranks; ++i) {
        const Membership& member = teams[i / ranks][i % ranks];
        calls[2 * i].completions = calls[2 * i + 1].completions = 0;
        failed |=
            member.allreduce(buffers[i].data(), buffers[i].data(), kCounts[round % kCounts.size()],
                             DataType::float32, ReduceOp::sum, calls[2 * i]) != 0;
        failed |= member.barrier(calls[2 * i + 1]) != 0;
      }
      world.await_all(calls);
    }
  };

  run(20);
  const std::size_t before = allocations();
  run(20);
  const std::size_t made = allocations() - before;
  CAPTURE(ranks, lanes);
  CHECK(made == 0);
  CHECK_FALSE(failed);
}

}  // namespace
}  // namespace sharp::test
