// The verbs lane on real devices. [rdma] runs on any; [cable] needs those of test/guest.

#include <sys/resource.h>

#include <algorithm>

#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/deadline.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMiB = 1 << 20;
constexpr std::size_t kLargestPacket = 4096;

// By the devices' own count.
std::size_t packets_sent(const std::string& only = {}) {
  std::size_t packets = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator("/sys/class/infiniband")) {
    const fs::path& device = entry.path();
    if (!only.empty() && device.filename() != only) continue;
    for (const char* counter :
         {"ports/1/hw_counters/sent_pkts", "ports/1/counters/port_xmit_packets"}) {
      for (const std::string& line : lines_of(device / counter)) packets += std::stoul(line);
    }
  }
  return packets;
}

WorldOptions on_verbs(Variables more = {}) {
  more.emplace("FI_SHARP_LANES", "verbs");
  return {.settings = more};
}

// Each node has one end of the cable.
WorldOptions across_cable() {
  WorldOptions options = on_verbs({{"FI_SHARP_VERBS_TIMEOUT", "14"}, {"FI_SHARP_CUTOFF", "4s"}});
  options.by_node = {{{"FI_SHARP_VERBS_PORTS", "rxe0"}}, {{"FI_SHARP_VERBS_PORTS", "rxe1:1"}}};
  return options;
}

void run(const char* command) {
  REQUIRE(std::system(command) == 0);  // NOLINT(concurrency-mt-unsafe)
}

// An in-place sum on two ranks, in pages of its own.
class PairSum {
 public:
  explicit PairSum(std::size_t size)
      : count_(size / sizeof(int)), data_(static_cast<int*>(map(nullptr, 0))) {}
  PairSum(const PairSum&) = delete;
  PairSum& operator=(const PairSum&) = delete;
  ~PairSum() { ::munmap(data_, size()); }

  std::size_t size() const { return 2 * count_ * sizeof(int); }
  int* data() const { return data_; }
  void remap() {
    ::munmap(data_, size());
    REQUIRE(map(data_, MAP_FIXED) == data_);
  }

  void start(const Team& team) {
    std::fill_n(data_, 2 * count_, ++value_);
    for (const std::size_t rank : {0U, 1U}) {
      int* mine = data_ + rank * count_;
      calls[rank] = {};
      REQUIRE(team[rank].allreduce(mine, mine, count_, DataType::int32, ReduceOp::sum,
                                   calls[rank]) == 0);
    }
  }
  bool ends_well(const World& world) const {
    const bool ended = world.await(calls[0]) + world.await(calls[1]) == 0;
    return ended && std::all_of(data_, data_ + 2 * count_, [&](int x) { return x == 2 * value_; });
  }
  bool is_right(const World& world, const Team& team) {
    start(team);
    return ends_well(world);
  }

  std::array<Call, 2> calls;

 private:
  void* map(void* at, int flags) const {
    return ::mmap(at, size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  }

  std::size_t count_;
  int* data_;
  int value_ = 0;
};

TEST_CASE("collectives go through the devices, with a pool smaller than the group", "[.][rdma]") {
  for (const char* algorithm : {"flat", "halving", "flat-split", "ring"}) {
    World world(5, on_verbs({{"FI_SHARP_MAX_CONNECTIONS", "2"}, {"FI_SHARP_ALGO", algorithm}}));
    const Team team = world.join();
    const std::size_t before = packets_sent();
    for (const std::size_t count : {0U, 3U, 2048U, 30001U}) {
      CAPTURE(algorithm, count);
      REQUIRE(world.reduces_correctly(team, count, DataType::uint32, ReduceOp::sum, count % 2 == 0,
                                      count % 5));
    }
    CHECK(packets_sent() - before > 5 * world[1].traffic("verbs").sent_bytes / 2 / kLargestPacket);
    CHECK(world[1].traffic("verbs").sent_bytes > 120000);
    CHECK(world[1].traffic("peer").sends == 0);
    if (algorithm == std::string("flat")) {
      CHECK(world[0].lane_state("verbs").evictions + world[1].lane_state("verbs").evictions > 0);
    }
  }
}

TEST_CASE("at default settings 8 bytes go on verbs, whatever the inner provider", "[.][rdma]") {
  const bool is_on_tcp = GENERATE(false, true);
  Variables settings{{"FI_SHARP_IFACE", is_on_tcp ? "lo" : ""}};
  if (is_on_tcp) settings.emplace("FI_SHARP_PEER_PROVIDER", "tcp");
  World world(2, {.settings = settings, .hosts = {0, 1}});
  REQUIRE(fs::exists(fs::path("/sys/class/infiniband") / world[0].info->domain_attr->name) ==
          !is_on_tcp);
  const Team team = world.join();
  REQUIRE(world.reduces_correctly(team, 2));
  const std::size_t before = packets_sent();
  constexpr std::size_t kCalls = 40;
  for (std::size_t call = 0; call < kCalls; ++call) REQUIRE(world.reduces_correctly(team, 2));
  // The kernel reads the devices' counters only every 10 ms.
  poll_until([] {}, [&] { return packets_sent() - before >= 2 * kCalls; });
  CHECK(world[0].traffic("verbs").sent_bytes == (kCalls + 1) * 8);
  CHECK(world[0].traffic("peer").sends == 0);
  CHECK(world[0].lane_state("verbs").failures == 0);
}

TEST_CASE("registered buffers are not copied, and others are staged when the cache is off",
          "[.][rdma]") {
  World world(2, on_verbs({{"FI_SHARP_VERBS_CACHE", "0"}}));
  const Team team = world.join();
  PairSum sum(2 * kMiB);
  REQUIRE(sum.is_right(world, team));
  const std::uint64_t copied = world[0].lane_state("verbs").copied_bytes;
  CHECK(copied == 3 * kMiB);

  fid_mr* handle = nullptr;
  REQUIRE(fi_mr_reg(world[0].domain.get(), sum.data(), sum.size(), FI_COLLECTIVE, 0, 0, 0, &handle,
                    nullptr) == 0);
  client::Open<fid_mr> region(handle);
  REQUIRE(sum.is_right(world, team));
  CHECK(world[0].lane_state("verbs").copied_bytes == copied);

  region.reset();
  sum.remap();
  CHECK(sum.is_right(world, team));
}

TEST_CASE("the cache spares copies, and sees a buffer that is mapped anew or forked", "[.][rdma]") {
  World world(2, on_verbs());
  const Team team = world.join();
  PairSum sum(kMiB / 2 + 2048);  // The ranks' buffers share a page.
  const auto registrations_for_a_sum = [&] {
    const std::uint64_t before = world[0].lane_state("verbs").registrations;
    REQUIRE(sum.is_right(world, team));
    return world[0].lane_state("verbs").registrations - before;
  };
  registrations_for_a_sum();
  registrations_for_a_sum();
  CHECK(registrations_for_a_sum() == 0);
  sum.remap();
  CHECK(registrations_for_a_sum() > 0);
  CHECK(world[0].lane_state("verbs").copied_bytes == 0);

  sum.start(team);
  Child child([&] { std::fill_n(sum.data(), sum.size() / sizeof(int), -1); });
  CHECK(sum.ends_well(world));
  CHECK(child.succeeds());
  CHECK(sum.is_right(world, team));
}

TEST_CASE("with a low memlock limit the message names it, and other lanes work", "[.][rdma]") {
  static_cast<void>(Node());  // Loads the libraries while their files can be read.
  CHECK(Child([] {
          const rlimit low{65536, 65536};
          expect(
              ::setrlimit(RLIMIT_MEMLOCK, &low) == 0 && (::geteuid() != 0 || ::setuid(65534) == 0),
              "cannot set the limit");
          World world(2, {.hosts = {0, 1}});
          const char* why = world[0].lane_state("verbs").why_off;
          expect(why != nullptr &&
                     std::string(why).find("memlock limit is 64 KiB") != std::string::npos,
                 why != nullptr ? why : "it is on");
          expect(world.reduces_correctly(world.join(), 10000), "wrong sum");
        }).succeeds());
}

TEST_CASE("when one rank has no RDMA, all take the peer lane, and it says why", "[.][rdma]") {
  World world(3, {.hosts = {0, 1, 2}, .by_node = {{}, {{"FI_SHARP_VERBS_PORTS", "denied"}}, {}}});
  REQUIRE(world.reduces_correctly(world.join(), 10000));
  for (const std::size_t node : {0U, 1U, 2U}) CHECK(world[node].traffic("verbs").sends == 0);
  CHECK_THAT(world[1].lane_state("verbs").why_off, contains("names no port"));
  REQUIRE(world.reduces_correctly(world.join({0, 2}), 10000));
  CHECK(world[0].traffic("verbs").sends > 0);
}

TEST_CASE("long transfers are striped over both devices", "[.][cable]") {
  World world(2, on_verbs());
  const Team team = world.join();
  const std::array before{packets_sent("rxe0"), packets_sent("rxe1")};
  CHECK(PairSum(2 * kMiB).is_right(world, team));
  CHECK(packets_sent("rxe0") - before[0] >= 2 * kMiB / kLargestPacket);
  CHECK(packets_sent("rxe1") - before[1] >= 2 * kMiB / kLargestPacket);
}

TEST_CASE("RoCE v2 works over IPv6", "[.][cable]") {
  run("ip address add 2001:db8::1/64 dev veth0 && sleep 1");
  REQUIRE_THAT(lines_of("/sys/class/infiniband/rxe0/ports/1/gids/2").at(0), contains("2001:0db8"));
  // On one device: within one kernel, Soft-RoCE carries no IPv6 between two.
  World world(2, on_verbs({{"FI_SHARP_VERBS_PORTS", "rxe0"}, {"FI_SHARP_VERBS_GID", "2"}}));
  const Team team = world.join();
  CHECK(PairSum(kMiB).is_right(world, team));
}

TEST_CASE("sums are right over a cable that loses 1% of its packets", "[.][cable]") {
  World world(2, across_cable());
  const Team team = world.join();
  run("tc qdisc add dev veth0 root netem loss 1% && tc qdisc add dev veth1 root netem loss 1%");
  CHECK(PairSum(2 * kMiB).is_right(world, team));
  run("tc -s qdisc show dev veth0 | grep -q 'dropped [1-9]'");
  run("tc qdisc del dev veth0 root && tc qdisc del dev veth1 root");
}

TEST_CASE("a cable that is cut in mid-transfer gives errors, and works again once mended",
          "[.][cable]") {
  World world(2, across_cable());
  const Team team = world.join();
  PairSum sum(8 * kMiB);
  sum.start(team);
  while (world[0].traffic("verbs").received_bytes == 0) world.progress();
  const bool unplugged = GENERATE(false, true);
  run(unplugged ? "ip link set veth1 down" : "tc qdisc add dev veth0 root netem loss 100%");
  CHECK(world.await(sum.calls[0]) != 0);
  CHECK(world.await(sum.calls[1]) != 0);

  const std::span numbers(sum.data(), sum.size() / sizeof(int));
  std::ranges::fill(numbers, -1);
  run(unplugged ? "ip link set veth1 up && sleep 2" : "tc qdisc del dev veth0 root");
  CHECK(world.reduces_correctly(world.join(), 100000));
  CHECK(std::ranges::all_of(numbers, [](int x) { return x == -1; }));
  CHECK(world[0].lane_state("verbs").connections > 1);
}

}  // namespace
}  // namespace sharp::test
