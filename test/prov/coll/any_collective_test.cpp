// sharp_ops_ep.prepare_collective, through the real provider.

#include "support/any_collective.hpp"

#include <array>
#include <cfenv>
#include <deque>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/recorder.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

struct AnyWorld {
  explicit AnyWorld(std::size_t ranks = 2, const WorldOptions& options = {})
      : world(ranks, options), calls(ranks) {}

  fid_ep* ep(std::size_t rank) { return world[rank].ep.get(); }

  int prepare(std::size_t rank, sharp_collective call, std::uint64_t flags,
              sharp_prepared** prepared) {
    call.coll_addr = team[rank].address;
    return ops.prepare_collective(ep(rank), &call, flags, prepared);
  }

  // Prepares, posts and releases. It allocates nothing, and returns what has failed first, or 0.
  int start(std::size_t rank, const sharp_collective& call, std::uint64_t flags, const void* buf,
            void* result) {
    sharp_prepared* prepared = nullptr;
    if (const int error = prepare(rank, call, flags, &prepared); error != 0) return error;
    calls[rank].completions = 0;
    const int posted = ops.post(ep(rank), prepared, buf, result, &calls[rank]);
    if (posted == 0) calls[rank].completions = 1;
    const int released = ops.release(ep(rank), prepared);
    return posted < 0 ? posted : released;
  }

  int run(AnyCollective& any, std::uint64_t flags = SHARP_NO_WAIT) {
    for (std::size_t rank = 0; rank < team.size(); ++rank) {
      const AnyCollective::Member& member = any[rank];
      if (const int error =
              start(rank, member.call, member.flags() | flags, member.buf, member.result);
          error != 0) {
        return error;
      }
    }
    world.await_all(calls);
    return 0;
  }

  World world;
  Team team = world.join();
  const sharp_ops_ep& ops = *world[0].extension();
  std::vector<Call> calls;
};

sharp_collective of_bytes(int coll, const std::size_t* counts,
                          const std::ptrdiff_t* displacements = nullptr) {
  return {sizeof(sharp_collective),
          0,
          coll,
          FI_SUM,
          FI_UINT8,
          FI_INT32,
          0,
          counts[0],
          {counts, displacements},
          {counts, displacements},
          {}};
}

TEST_CASE("prepare_collective runs every collective and operation", "[extension]") {
  const std::vector<int> hosts =
      GENERATE(std::vector{0}, std::vector{0, 0}, std::vector{0, 0, 0}, std::vector{0, 1, 0, 1, 1});
  AnyWorld any(hosts.size(), {.hosts = hosts});
  REQUIRE(FI_CHECK_OP(any.world[0].extension(), sharp_ops_ep, prepare_collective));
  std::mt19937_64 random(hosts.size());
  for (const std::size_t longest : {0UL, 8UL, 3000UL, hosts.size() > 3 ? 100000UL : 400000UL}) {
    for (const Collective collective : kAllCollectives) {
      const AnyCollective::Terms terms =
          AnyCollective::random_terms(collective, hosts.size(), longest, random);
      CAPTURE(hosts.size(), std::string(name(collective)), longest, terms.operation,
              terms.user_size);
      AnyCollective call(terms, random());
      REQUIRE(any.run(call, random() % 2 == 0 ? SHARP_NO_WAIT : 0) == 0);
      for (std::size_t rank = 0; rank < hosts.size(); ++rank) REQUIRE(call.find_error(rank) == "");
    }
  }
  CHECK(any.world[0].traffic(hosts.size() > 1 ? "shm" : "self").sends > 0);
  CHECK((any.world[0].traffic("peer").sends > 0) == (hosts.size() > 3));
}

TEST_CASE("every collective is right with single copy", "[extension]") {
  const std::vector<int> hosts =
      GENERATE(std::vector{0, 0}, std::vector{0, 0, 0}, std::vector{0, 1, 0});
  AnyWorld any(hosts.size(), {.settings = {{"FI_SHARP_SINGLE_COPY", "64k"}}, .hosts = hosts});
  std::size_t copied_once = 0;
  const auto count = [](const sharp_trace_record* record, const char* /*text*/, void* sum) {
    if (record->type == SHARP_TRACE_TRANSFER && record->as.transfer.tier == SHARP_TIER_ZCOPY &&
        record->as.transfer.lane == SHARP_LANE_SHM) {
      ++*static_cast<std::size_t*>(sum);
    }
  };
  REQUIRE(any.ops.subscribe(any.ep(0), count, &copied_once) == 0);
  std::mt19937_64 random(hosts.size());
  for (const std::size_t longest : {66'000UL, 700'000UL}) {
    for (const Collective collective : kCollectivesWithData) {
      CAPTURE(hosts.size(), std::string(name(collective)), longest);
      AnyCollective call(AnyCollective::random_terms(collective, hosts.size(), longest, random),
                         random());
      REQUIRE(any.run(call) == 0);
      for (std::size_t rank = 0; rank < hosts.size(); ++rank) REQUIRE(call.find_error(rank) == "");
    }
  }
  REQUIRE(any.ops.unsubscribe(any.ep(0), count, &copied_once) == 0);
  CHECK(copied_once > 0);
}

TEST_CASE("the further collectives read shared buffers in place, and never write them",
          "[extension]") {
  AnyWorld any(3);
  std::mt19937_64 random(1);
  for (const Collective collective : kCollectivesWithData) {
    CAPTURE(std::string(name(collective)));
    AnyCollective call({collective, 3, 150000, AnyCollective::Operation::non_commutative, 24},
                       random());
    std::array<std::byte*, 3> shared{};
    for (std::size_t rank = 0; rank < shared.size(); ++rank) {
      AnyCollective::Member& member = call[rank];
      REQUIRE(any.ops.alloc(any.ep(rank), member.memory.size(),
                            reinterpret_cast<void**>(&shared.at(rank))) == 0);
      std::ranges::copy(member.memory, shared.at(rank));
      if (member.buf != nullptr) member.buf = shared.at(rank) + (member.buf - member.memory.data());
      if (member.result != nullptr) {
        member.result = shared.at(rank) + (member.result - member.memory.data());
      }
    }
    REQUIRE(any.run(call) == 0);
    for (std::size_t rank = 0; rank < shared.size(); ++rank) {
      std::copy_n(shared.at(rank), call[rank].memory.size(), call[rank].memory.begin());
      CHECK(call.find_error(rank) == "");
      REQUIRE(any.ops.free(any.ep(rank), shared.at(rank)) == 0);
    }
  }
}

TEST_CASE_METHOD(AnyWorld, "posts with parts outlive their release and their arrays",
                 "[extension]") {
  std::array<std::array<std::uint8_t, 8>, 4> results{};
  std::array<Call, 4> posts;
  const std::array<std::uint8_t, 4> ones{1, 1, 1, 1};
  const std::array<std::uint8_t, 4> twos{2, 2, 2, 2};
  for (std::size_t i = 0; i < posts.size(); ++i) {
    std::array<std::size_t, 2> counts{i, 1};
    sharp_prepared* prepared = nullptr;
    REQUIRE(prepare(0, of_bytes(SHARP_ALLGATHERV, counts.data()), SHARP_NO_WAIT, &prepared) == 0);
    counts = {7, 7};
    REQUIRE(ops.post(ep(0), prepared, ones.data(), results.at(i).data(), &posts.at(i)) ==
            SHARP_PENDING);
    REQUIRE(ops.release(ep(0), prepared) == 0);
  }
  for (std::size_t i = 0; i < posts.size(); ++i) {
    const std::array<std::size_t, 2> counts{i, 1};
    std::array<std::uint8_t, 8> expected{};
    std::fill_n(expected.begin(), i, 1);
    expected.at(i) = 2;
    std::array<std::uint8_t, 8> other{};
    REQUIRE(start(1, of_bytes(SHARP_ALLGATHERV, counts.data()), 0, twos.data(), other.data()) == 0);
    REQUIRE(world.await(calls[1]) == 0);
    REQUIRE(world.await(posts.at(i)) == 0);
    CHECK(results.at(i) == expected);
    CHECK(other == expected);
  }
}

TEST_CASE_METHOD(AnyWorld, "buffers with parts may interleave, but not overlap", "[extension]") {
  const std::array<std::size_t, 2> counts{2, 2};
  const std::array<std::ptrdiff_t, 2> even{4, 0};
  const std::array<std::ptrdiff_t, 2> odd{2, 6};
  std::array<std::array<std::uint8_t, 9>, 2> data{
      {{1, 1, 0, 0, 2, 2, 0, 0}, {3, 3, 0, 0, 4, 4, 0, 0}}};
  sharp_collective call = of_bytes(SHARP_ALLTOALLV, counts.data(), even.data());
  CHECK(start(0, call, 0, data[0].data(), data[0].data()) == -FI_EADDRINUSE);
  CHECK(start(0, call, SHARP_IN_PLACE, data[0].data(), &data[0][2]) == -FI_EADDRINUSE);
  call.receive.displacements = odd.data();
  CHECK(start(0, call, 0, data[0].data(), &data[0][1]) == -FI_EADDRINUSE);
  for (const std::size_t rank : {0UL, 1UL}) {
    REQUIRE(start(rank, call, 0, data.at(rank).data(), data.at(rank).data()) == 0);
  }
  world.await_all(calls);
  CHECK((data == decltype(data){{{1, 1, 2, 2, 2, 2, 4, 4}, {3, 3, 1, 1, 4, 4, 3, 3}}}));
}

TEST_CASE_METHOD(AnyWorld, "a user op takes long elements, and the caller's rounding mode",
                 "[extension]") {
  AnyCollective call({GENERATE(Collective::allreduce, Collective::reduce_scatter, Collective::scan),
                      2, 600000, AnyCollective::Operation::non_commutative, 256UL * 1024},
                     1);
  REQUIRE(run(call) == 0);
  CHECK(call.find_error(0) + call.find_error(1) == "");

  std::vector<int> modes;
  const std::array<std::size_t, 1> one{1};
  sharp_collective probe = of_bytes(FI_ALLREDUCE, one.data());
  probe.op = SHARP_USER_OP;
  probe.datatype = FI_DOUBLE;
  probe.user_op = {[](const void*, void*, std::size_t, void* seen) {
                     static_cast<std::vector<int>*>(seen)->push_back(std::fegetround());
                   },
                   &modes, 8, 1};
  std::array<double, 2> values{};
  std::fesetround(FE_UPWARD);
  for (const std::size_t rank : {0UL, 1UL}) {
    CHECK(start(rank, probe, SHARP_IN_PLACE, &values.at(rank), &values.at(rank)) == 0);
  }
  world.await_all(calls);
  std::fesetround(FE_TONEAREST);
  CHECK(modes == std::vector{FE_UPWARD, FE_UPWARD});
}

TEST_CASE_METHOD(AnyWorld, "prepare_collective refuses bad input, and starts nothing",
                 "[bad input]") {
  const std::array<std::size_t, 2> counts{1, 2};
  const std::array<std::size_t, 2> huge{1, SIZE_MAX / 2};
  const std::array<std::ptrdiff_t, 2> far{0, PTRDIFF_MIN};
  sharp_prepared* unmade = nullptr;
  const auto with = [&](int coll, auto change, std::uint64_t flags = 0) {
    sharp_collective call = of_bytes(coll, counts.data());
    change(call);
    return prepare(0, call, flags, &unmade);
  };
  const auto as_it_is = [](auto&) {};
  const auto user_op = [](std::size_t size) {
    return [size](sharp_collective& call) {
      call.op = SHARP_USER_OP;
      call.user_op = {[](const void*, void*, std::size_t, void*) {}, nullptr, size, 1};
    };
  };
  CHECK(ops.prepare_collective(ep(0), nullptr, 0, &unmade) == -FI_EINVAL);
  CHECK(prepare(0, of_bytes(SHARP_SCAN, counts.data()), 0, nullptr) == -FI_EINVAL);
  CHECK(with(SHARP_SCAN, as_it_is, 64) == -FI_EBADFLAGS);
  for (const int coll : {-1, 9, 63, SHARP_EXSCAN + 1}) {
    CHECK(with(coll, as_it_is) == -FI_EOPNOTSUPP);
  }
  for (const int op : {-1, 10, SHARP_USER_OP + 1}) {
    CHECK(with(SHARP_SCAN, [&](auto& call) { call.op = op; }) == -FI_EOPNOTSUPP);
  }
  CHECK(with(SHARP_SCAN, [](auto& call) { call.size = 8; }) == -FI_EINVAL);
  CHECK(with(SHARP_SCAN, [](auto& call) { call.count = SIZE_MAX; }) == -FI_EMSGSIZE);
  CHECK(with(SHARP_SCAN, [](auto& call) { call.op = SHARP_MINLOC; }) == -FI_EOPNOTSUPP);
  CHECK(with(SHARP_SCAN, [](auto& call) { call.op = SHARP_USER_OP; }) == -FI_EINVAL);
  CHECK(with(SHARP_SCAN, user_op(0)) == -FI_EINVAL);
  CHECK(with(SHARP_SCAN, user_op(256UL * 1024 + 1)) == -FI_EMSGSIZE);
  CHECK(with(SHARP_GATHERV, [](auto& call) { call.root = 2; }) == -FI_EINVAL);
  CHECK(with(SHARP_GATHERV, [](auto& call) { call.count = 2; }) == -FI_EINVAL);
  CHECK(with(SHARP_SCATTERV, [](auto& call) { call.send.counts = nullptr; }) == -FI_EINVAL);
  CHECK(with(SHARP_ALLGATHERV, [](auto& call) {
          call.datatype = FI_VOID;
          call.count = 0;
        }) == -FI_EOPNOTSUPP);
  CHECK(with(SHARP_ALLGATHERV, [&](auto& call) { call.receive.counts = huge.data(); }) ==
        -FI_EMSGSIZE);
  CHECK(with(SHARP_ALLTOALLV, [&](auto& call) { call.send.displacements = far.data(); }) ==
        -FI_EMSGSIZE);
  CHECK(unmade == nullptr);
  std::array<std::uint8_t, 3> room{};
  CHECK(start(0, of_bytes(SHARP_ALLGATHERV, counts.data()), 0, nullptr, room.data()) == -FI_EINVAL);
  CHECK(world.reduces_correctly(team, 4));
}

TEST_CASE("the further collectives are chosen, named and recorded like the others", "[extension]") {
  Recorder recorder;
  AnyWorld any(3,
               {.settings = {{"FI_SHARP_ALGO", "MPI_Alltoallw:bruck,reduce_scatterv:0-1m:ring"}}});
  any.world[0].subscribe(recorder);
  sharp_choice choice{};
  REQUIRE(any.ops.choice(any.ep(0), any.team[0].address, SHARP_ALLTOALLV, 8, &choice) == 0);
  CHECK(std::string(choice.algorithm) == "bruck");
  CHECK(std::string(any.ops.algorithm(SHARP_ALLTOALLV, 0)) == "direct");

  AnyCollective call({Collective::reduce_scatterv, 3, 800, AnyCollective::Operation::maxloc}, 3);
  REQUIRE(any.run(call) == 0);
  const std::vector<std::size_t>& counts = call[0].receive_counts;
  const Recorder::Entry record = recorder.of(SHARP_TRACE_COLLECTIVE).at(0);
  CHECK(record.words == "ring");
  CHECK(record.as.collective.collective == SHARP_REDUCE_SCATTERV);
  CHECK(record.as.collective.op == SHARP_MAXLOC);
  CHECK(record.as.collective.count == counts[0] + counts[1] + counts[2]);
  CHECK(record.as.collective.bytes == 8 * record.as.collective.count);
  CHECK(recorder.of(SHARP_TRACE_TRANSFER).at(0).as.transfer.collective == SHARP_REDUCE_SCATTERV);
}

TEST_CASE("preparing, posting and releasing allocate nothing once warm", "[steady state]") {
  AnyWorld any(3);
  std::mt19937_64 random(1);
  std::deque<AnyCollective> calls;
  for (const std::size_t longest : {8UL, 40UL, 100000UL}) {
    for (const Collective collective : std::span(kAllCollectives).subspan(kFabricCollectives)) {
      calls.emplace_back(AnyCollective::random_terms(collective, 3, longest, random), random());
    }
  }
  int errors = 0;
  const auto allocations_in = [&](int rounds) {
    const std::size_t before = allocations();
    for (int round = 0; round < rounds; ++round) {
      for (AnyCollective& call : calls) errors |= any.run(call);
    }
    return allocations() - before;
  };
  allocations_in(8);
  const std::size_t made = allocations_in(4);
  CHECK(made == 0);
  CHECK(errors == 0);
}

}  // namespace
}  // namespace sharp::test
