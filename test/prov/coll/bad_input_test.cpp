#include <array>

#include "support/catch.hpp"
#include "support/refusal.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

// Rank 0 makes the bad calls. Its group must then still work, so none may have taken a turn in it.
struct Pair {
  ssize_t allreduce(const void* input, void* result, std::size_t count, int type = FI_INT32,
                    int op = FI_SUM, std::uint64_t flags = 0) {
    return fi_allreduce(ep, input, count, nullptr, result, nullptr, team[0].address,
                        static_cast<fi_datatype>(type), static_cast<fi_op>(op), flags, &call);
  }

  int join(const fid_av_set* set, fi_addr_t parent = FI_ADDR_NOTAVAIL, std::uint64_t flags = 0) {
    fid_mc* handle = nullptr;
    return fi_join_collective(ep, parent, set, flags, &handle, &call);
  }

  bool is_usable() {
    return world.reduces_correctly(team, 10) && world.reduces_correctly(world.join(), 10) &&
           call.completions == 0;
  }

  World world{2};
  Team team = world.join();
  fid_ep* ep = world[0].ep.get();
  Call call;
  std::array<int, 8> a{};
  std::array<int, 8> b{};
};

TEST_CASE_METHOD(Pair, "bad arguments of a collective are refused", "[bad input]") {
  const auto with = [&](int type, int op) {
    return [=, this] { return allreduce(a.data(), b.data(), 1, type, op); };
  };
  check_refusal(FI_EOPNOTSUPP, "FI_BXOR has no meaning for FI_FLOAT", with(FI_FLOAT, FI_BXOR));
  check_refusal(FI_EOPNOTSUPP, "FI_MIN has no meaning for FI_DOUBLE_COMPLEX",
                with(FI_DOUBLE_COMPLEX, FI_MIN));
  check_refusal(FI_EOPNOTSUPP, "datatype 256", with(FI_VOID, FI_SUM));
  check_refusal(FI_EOPNOTSUPP, "datatype 20", with(20, FI_SUM));
  check_refusal(FI_EOPNOTSUPP, "not a reduction", with(FI_INT32, FI_CSWAP));
  check_refusal(FI_EOPNOTSUPP, "not a reduction", with(FI_INT32, FI_NOOP));
  check_refusal(FI_EOPNOTSUPP, "no meaning",
                [&] { return allreduce(nullptr, nullptr, 0, FI_FLOAT, FI_BOR); });

  check_refusal(FI_EINVAL, "buf is null", [&] { return allreduce(nullptr, b.data(), 1); });
  check_refusal(FI_EINVAL, "result is null", [&] { return allreduce(a.data(), nullptr, 1); });
  check_refusal(FI_EINVAL, "overlap", [&] { return allreduce(a.data(), &a[3], 4); });
  check_refusal(FI_EINVAL, "overlap", [&] { return allreduce(&a[3], a.data(), 4); });
  for (const std::size_t count : {SIZE_MAX, SIZE_MAX / 4 + 2, SIZE_MAX / 64}) {
    check_refusal(FI_EMSGSIZE, "count", [&] { return allreduce(a.data(), a.data(), count); });
  }
  check_refusal(FI_EBADFLAGS, "flags",
                [&] { return allreduce(a.data(), b.data(), 1, FI_INT32, FI_SUM, FI_INJECT); });
  check_refusal(FI_EBADFLAGS, "fi_barrier",
                [&] { return fi_barrier2(ep, team[0].address, FI_PEEK, &call); });
  CHECK(is_usable());
}

TEST_CASE_METHOD(Pair, "closed, foreign and unfinished groups are refused", "[bad input]") {
  const fi_addr_t closed = world.join()[0].address;
  const Team successor = world.join();  // Takes the closed one's place in the table.
  const client::Open<fid_av_set> set = world[0].make_set(world[0].address_of);
  fi_addr_t of_set = 0;
  REQUIRE(fi_av_set_addr(set.get(), &of_set) == 0);
  for (const fi_addr_t address :
       {closed, team[1].address, of_set, fi_addr_t{0}, FI_ADDR_NOTAVAIL, fi_addr_t{0xdeadbeef}}) {
    check_refusal(FI_EINVAL, "not an open group", [&] { return fi_barrier(ep, address, &call); });
  }

  const Membership joining = world.start_join(0, {1, 0}, call);
  check_refusal(FI_EOPBADSTATE, "FI_JOIN_COMPLETE", [&] { return joining.barrier(call); });
  CHECK(is_usable());
}

TEST_CASE_METHOD(Pair, "bad joins are refused, and do not count", "[bad input]") {
  const Node& node = world[0];
  const client::Open<fid_av_set> both = node.make_set(node.address_of);
  const fi_addr_t closed = world.join()[0].address;
  check_refusal(FI_EINVAL, "not a member",
                [&] { return join(node.make_set(std::array{node.address_of[1]}).get()); });
  check_refusal(FI_EINVAL, "not a member",
                [&] { return join(node.make_set(std::vector<fi_addr_t>()).get()); });
  check_refusal(FI_EINVAL, "null", [&] { return join(nullptr); });
  check_refusal(FI_EINVAL, "another AV",
                [&] { return join(world[1].make_set(world[1].address_of).get()); });
  check_refusal(FI_EINVAL, "coll_addr", [&] { return join(both.get(), closed); });
  check_refusal(FI_EINVAL, "coll_addr", [&] { return join(both.get(), team[1].address); });
  check_refusal(FI_EBADFLAGS, "flags", [&] { return join(both.get(), FI_ADDR_NOTAVAIL, FI_RMA); });
  CHECK(is_usable());
}

TEST_CASE("a join needs an EQ, which can still be bound afterwards", "[bad input]") {
  World world(1, {.client = {.bind_eq = false}});
  const Node& node = world[0];
  check_refusal(FI_ENOEQ, "bind an EQ", [&] {
    fid_mc* handle = nullptr;
    return fi_join_collective(node.ep.get(), FI_ADDR_NOTAVAIL, node.make_set(node.address_of).get(),
                              0, &handle, nullptr);
  });
  REQUIRE(fi_ep_bind(node.ep.get(), &node.eq->fid, 0) == 0);
  CHECK(world.reduces_correctly(world.join(), 10));
}

TEST_CASE("collectives need FI_COLLECTIVE", "[bad input]") {
  const Node node({.caps = FI_MSG});
  check_refusal(FI_EOPNOTSUPP, "without FI_COLLECTIVE",
                [&] { return fi_barrier(node.ep.get(), 0, nullptr); });
}

TEST_CASE_METHOD(Pair, "ranks that call different things get errors, not sums", "[bad input]") {
  const auto [type, op, count] = GENERATE(std::tuple(DataType::float32, ReduceOp::sum, 4UL),
                                          std::tuple(DataType::int32, ReduceOp::max, 4UL),
                                          std::tuple(DataType::int32, ReduceOp::sum, 3UL));
  Call other;
  REQUIRE(allreduce(a.data(), a.data(), 4) == 0);
  REQUIRE(team[1].allreduce(b.data(), b.data(), count, type, op, other) == 0);
  CHECK(world.await(call) == FI_EINVAL);
  CHECK(world.await(other) == FI_EINVAL);
  CHECK_THAT(call.text, contains("other arguments"));
}

}  // namespace
}  // namespace sharp::test
