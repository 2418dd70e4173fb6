// The prepared collectives of sharp/ext.h.

#include <array>

#include "support/catch.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

struct PreparedPair {
  sharp_call describe(std::size_t rank, fi_collective_op collective, std::size_t count) const {
    return {team[rank].address,
            collective,
            FI_UINT32,
            FI_SUM,
            FI_ADDR_NOTAVAIL,
            nullptr,
            nullptr,
            count,
            nullptr};
  }

  sharp_prepared* prepare(std::size_t rank, fi_collective_op collective, std::size_t count,
                          std::uint64_t flags = 0) {
    const sharp_call call = describe(rank, collective, count);
    sharp_prepared* prepared = nullptr;
    REQUIRE(ops.prepare(ep(rank), &call, flags, &prepared) == 0);
    return prepared;
  }

  fid_ep* ep(std::size_t rank) { return world[rank].ep.get(); }

  World world{2};
  Team team = world.join();
  const sharp_ops_ep& ops = *world[0].extension();
};

TEST_CASE_METHOD(PreparedPair, "a prepared collective is posted many times, on other buffers",
                 "[extension]") {
  REQUIRE(FI_CHECK_OP(world[0].extension(), sharp_ops_ep, release));
  const std::size_t count = GENERATE(2UL, 100003UL);
  const bool in_place = GENERATE(false, true);
  sharp_prepared* prepared =
      prepare(0, FI_ALLREDUCE, count, in_place ? SHARP_IN_PLACE : SHARP_NO_WAIT);

  std::vector<std::vector<std::uint32_t>> inputs;
  for (std::uint32_t post = 0; post < 20; ++post) inputs.emplace_back(count, post);
  auto separate = inputs;
  auto& results = in_place ? inputs : separate;
  std::vector<Call> calls(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    REQUIRE(ops.post(ep(0), prepared, inputs[i].data(), results[i].data(), &calls[i]) ==
            SHARP_PENDING);
  }
  // The posts in flight outlive it, even if its memory serves another.
  REQUIRE(ops.release(ep(0), prepared) == 0);
  prepare(0, FI_BARRIER, 0);

  for (std::uint32_t i = 0; i < inputs.size(); ++i) {
    std::vector<std::uint32_t> other(count, 100);
    Call call;
    REQUIRE(team[1].allreduce(other.data(), other.data(), count, DataType::uint32, ReduceOp::sum,
                              call) == 0);
    REQUIRE(world.await(call) == 0);
    REQUIRE(world.await(calls[i]) == 0);
    CHECK((results[i] == std::vector(count, 100 + i)));
    CHECK((other == results[i]));
  }
}

TEST_CASE_METHOD(PreparedPair, "a prepared alltoall works in place", "[extension]") {
  std::array<std::array<std::uint32_t, 2>, 2> data{{{1, 2}, {3, 4}}};
  Call first;
  Call second;
  REQUIRE(ops.post(ep(0), prepare(0, FI_ALLTOALL, 1, SHARP_IN_PLACE), &data[0], &data[0], &first) ==
          SHARP_PENDING);
  const int posted =
      ops.post(ep(1), prepare(1, FI_ALLTOALL, 1, SHARP_IN_PLACE), &data[1], &data[1], &second);
  REQUIRE(world.await(first) == 0);
  REQUIRE((posted == 0 || world.await(second) == 0));
  CHECK((data == decltype(data){{{1, 3}, {2, 4}}}));
}

TEST_CASE_METHOD(PreparedPair, "a misused prepared collective starts nothing", "[extension]") {
  sharp_call call = describe(0, FI_ALLREDUCE, 4);
  sharp_prepared* unmade = nullptr;
  CHECK(ops.prepare(ep(0), nullptr, 0, &unmade) == -FI_EINVAL);
  CHECK(ops.prepare(ep(0), &call, 0, nullptr) == -FI_EINVAL);
  CHECK(ops.prepare(ep(0), &call, 64, &unmade) == -FI_EBADFLAGS);
  CHECK(ops.prepare(ep(1), &call, 0, &unmade) == -FI_EINVAL);
  call.op = FI_CSWAP;
  CHECK(ops.prepare(ep(0), &call, 0, &unmade) == -FI_EOPNOTSUPP);
  CHECK(unmade == nullptr);

  std::array<std::uint32_t, 8> words{};
  sharp_prepared* apart = prepare(0, FI_ALLREDUCE, 4);
  sharp_prepared* in_place = prepare(0, FI_ALLREDUCE, 4, SHARP_IN_PLACE);
  const auto post = [&](const sharp_prepared* prepared, std::size_t result, std::size_t rank = 0) {
    return ops.post(ep(rank), prepared, words.data(), &words[result], nullptr);
  };
  CHECK(post(apart, 0) == -FI_EADDRINUSE);
  CHECK(post(apart, 3) == -FI_EADDRINUSE);
  CHECK(post(in_place, 3) == -FI_EADDRINUSE);
  CHECK(post(in_place, 4) == -FI_EADDRINUSE);
  CHECK(post(nullptr, 4) == -FI_EINVAL);
  CHECK(post(apart, 4, 1) == -FI_EINVAL);
  CHECK(ops.post(ep(0), apart, nullptr, words.data(), nullptr) == -FI_EINVAL);
  CHECK(ops.release(ep(1), apart) == -FI_EINVAL);
  CHECK(ops.release(ep(0), apart) == 0);
  CHECK(ops.release(ep(0), apart) == -FI_EINVAL);
  CHECK(post(apart, 4) == -FI_EINVAL);
  CHECK(world.reduces_correctly(team, 4));

  team[0].handle.reset();
  CHECK(post(in_place, 0) == -FI_EINVAL);
  CHECK(ops.release(ep(0), in_place) == 0);
  CHECK(ops.release(ep(0), nullptr) == 0);
}

TEST_CASE_METHOD(PreparedPair, "probe, diagnose and number_members check their arguments",
                 "[extension]") {
  const fi_addr_t group = team[0].address;
  const std::array<std::size_t, 2> job_ranks{8, 3};
  CHECK(ops.number_members(ep(0), group, nullptr, 9) == -FI_EINVAL);
  CHECK(ops.number_members(ep(0), group, job_ranks.data(), 8) == -FI_EINVAL);
  CHECK(ops.number_members(ep(0), group, job_ranks.data(), 9) == 0);
  CHECK(ops.probe(ep(0), FI_ADDR_NOTAVAIL) == -FI_EINVAL);
  CHECK(ops.probe(ep(1), team[1].address) == 0);
  std::array<char, 34> text{};
  CHECK(ops.diagnose(ep(0), group, 0, text.data(), text.size()) == -FI_ENOENT);

  std::vector<Call> calls(2);
  REQUIRE(team[0].barrier(calls[0]) == 0);
  CHECK(ops.diagnose(ep(0), group, 2, text.data(), text.size()) == -FI_EBADFLAGS);
  CHECK(ops.diagnose(ep(0), group, 0, nullptr, 1) == -FI_EINVAL);
  CHECK(ops.diagnose(ep(0), group, 0, text.data(), text.size()) == 0);
  CHECK(std::string(text.data()) == "collective 0 (barrier) on rank 8 ");
  world.progress(1000);
  CHECK(ops.probe(ep(0), group) == 0);
  CHECK(ops.probe(ep(1), team[1].address) == 1);
  REQUIRE(team[1].barrier(calls[1]) == 0);
  world.await_all(calls);
  CHECK(ops.probe(ep(1), team[1].address) == 0);
}

}  // namespace
}  // namespace sharp::test
