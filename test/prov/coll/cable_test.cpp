// Joins and outages on the Soft-RoCE devices of test/guest. [outage] is too slow to run by default.

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "support/catch.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

// Spoils the cable between rxe0 and rxe1 for as long as it lives.
class CableFault {
 public:
  CableFault(const char* spoil, const char* mend) : mend_(mend) { shell(spoil); }
  CableFault(const CableFault&) = delete;
  CableFault& operator=(const CableFault&) = delete;
  ~CableFault() { shell(mend_); }

  static CableFault silent() {
    return {"tc qdisc add dev veth0 root netem loss 100%", "tc qdisc del dev veth0 root"};
  }
  static CableFault unplugged() { return {"ip link set veth1 down", "ip link set veth1 up"}; }

 private:
  static void shell(const char* command) {
    CHECK(std::system(command) == 0);  // NOLINT(concurrency-mt-unsafe)
  }

  const char* mend_;
};

WorldOptions hosts_with_ports(const char* first, const char* second) {
  return {.hosts = {0, 1},
          .by_node = {{{"FI_SHARP_VERBS_PORTS", first}}, {{"FI_SHARP_VERBS_PORTS", second}}}};
}

TEST_CASE("a join finds that a cable is dead, and takes another rail or lane", "[.][cable]") {
  const bool has_other_rail = GENERATE(false, true);
  // With both devices, the first node's second rail reaches the other's first, within rxe1.
  World world(2, hosts_with_ports(has_other_rail ? "rxe0,rxe1" : "rxe0", "rxe1"));
  const CableFault fault = CableFault::silent();
  CHECK(world.reduces_correctly(world.join(), 50000));
  CHECK((world[0].traffic("verbs").sent_bytes > 0) == has_other_rail);
  CHECK(world[0].lane_state("verbs").failures == 0);
}

TEST_CASE("a cable that is out for 10 seconds does not end a group", "[.][outage]") {
  World world(2, hosts_with_ports("rxe0", "rxe1"));
  const Team team = world.join();
  std::vector<std::vector<int>> numbers(2, std::vector<int>(2 << 20, 21));
  std::vector<Call> calls(2);
  for (const std::size_t rank : {0U, 1U}) {
    int* data = numbers[rank].data();
    REQUIRE(team[rank].allreduce(data, data, numbers[rank].size(), DataType::int32, ReduceOp::sum,
                                 calls[rank]) == 0);
  }
  while (world[0].traffic("verbs").received_bytes == 0) world.progress();
  {
    const CableFault fault = GENERATE(false, true) ? CableFault::unplugged() : CableFault::silent();
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    while (std::chrono::steady_clock::now() < end) world.progress();
    CHECK(calls[0].completions + calls[1].completions == 0);
  }
  world.await_all(calls);
  for (const std::vector<int>& sums : numbers) CHECK(std::ranges::count(sums, 42) == 2 << 20);
}

}  // namespace
}  // namespace sharp::test
