// Which ports of its host an endpoint opens.

#include <sched.h>
#include <unistd.h>

#include <bit>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "lane/verbs/networks.hpp"
#include "lane/verbs/verbs_lane.hpp"
#include "support/catch.hpp"
#include "support/fake_hosts.hpp"
#include "support/fake_platform.hpp"

namespace sharp::test {
namespace {

struct PortHost {
  // Unbound if there are no cores.
  std::unique_ptr<verbs::VerbsLane> open(const std::vector<unsigned>& cores = {},
                                         std::size_t turn = 0) {
    verbs::Placement placement{.turn = turn};
    if (!cores.empty()) {
      placement.distance = [&](const std::string& name) {
        ++distances_asked;
        return machine.distance(name, cores);
      };
    }
    return std::make_unique<verbs::VerbsLane>(
        fabric.make_verbs(devices), options,
        verbs::VerbsLane::Surroundings{.platform = &platform,
                                       .tracer = &tracer,
                                       .stable = &stable,
                                       .find_log = [] { return nullptr; },
                                       .control_header = {},
                                       .placement = placement});
  }

  Error why_off() {
    try {
      return {Status::ok, "it uses {}", open()->devices()};
    } catch (const Error& error) {
      return error;
    }
  }

  FakeFabric fabric;
  std::vector<FakeFabric::Device> devices = dgx_ports(0);
  verbs::Options options;
  DgxSysfs machine;
  int distances_asked = 0;
  FakePlatform platform;
  Tracer tracer{platform};
  StableMemory stable;
};

constexpr const char* kFirstSocket = "mlx5_0:1,mlx5_3:1,mlx5_4:1,mlx5_5:1";
constexpr const char* kSecondSocket = "mlx5_6:1,mlx5_9:1,mlx5_10:1,mlx5_11:1";

TEST_CASE("sysfs tells how far a device is from some cores", "[ports]") {
  const DgxSysfs machine(2);
  CHECK(machine.distance("mlx5_0", std::array{1U}) == Distance::local);
  CHECK(machine.distance("mlx5_4", std::array{1U}) == Distance::same_socket);
  CHECK(machine.distance("mlx5_10", std::array{1U}) == Distance::other_socket);
  CHECK(machine.distance("mlx5_10", std::array{1U, 31U}) == Distance::local);
  CHECK(machine.distance("mlx5_4", std::array{40U}) == Distance::local);
  CHECK(machine.distance("absent", std::array{0U}) == Distance::local);
}

TEST_CASE_METHOD(PortHost, "on a DGX a rank takes the compute ports of its socket", "[ports]") {
  options.use = GENERATE(verbs::Use::always, verbs::Use::if_fastest);
  for (const std::size_t turn : {0U, 1U}) {
    CHECK(open({3}, turn)->devices() == kFirstSocket);
    CHECK(open({16, 17}, turn)->devices() == kSecondSocket);
  }
  CHECK(open({3})->speed().endpoint_megabits == 1'600'000);
  CHECK(open({3})->speed().host_megabits == 3'200'000);
}

TEST_CASE_METHOD(PortHost, "ranks that are not bound take turns at the ports", "[ports]") {
  CHECK(open({}, 0)->devices() == kFirstSocket);
  CHECK(open({}, 1)->devices() == kSecondSocket);

  platform.variables = {{"OMPI_COMM_WORLD_LOCAL_RANK", "5"}, {"SLURM_LOCALID", "0"}};
  CHECK(verbs::find_placement(platform).turn == 5);
}

TEST_CASE("a thread that is bound finds its core", "[ports]") {
  if (::sysconf(_SC_NPROCESSORS_ONLN) == 1) return;
  FakePlatform platform;
  const auto core = static_cast<unsigned>(::sched_getcpu());
  std::vector<unsigned> found;
  verbs::Placement placement;
  std::thread([&] {
    std::array<cpu_set_t, 8> mask{};
    CPU_SET_S(core, sizeof mask, mask.data());
    ::sched_setaffinity(0, sizeof mask, mask.data());
    found = bound_cores();
    placement = verbs::find_placement(platform);
  }).join();
  CHECK(found == std::vector{core});
  REQUIRE(placement.distance);
  CHECK(placement.distance("absent") == Distance::local);
}

TEST_CASE_METHOD(PortHost, "no distance is read unless there is a choice", "[ports]") {
  options.ports = {{"mlx5_0", {}}, {"mlx5_10", {}}};
  CHECK(open({3})->speed().endpoint_megabits == 800'000);
  options.ports = {};
  devices.resize(1);
  CHECK(open({3})->devices() == "mlx5_11:1");
  CHECK(distances_asked == 0);
}

// Of eight ports, as a rank on that socket sees them. Socket 2 is neither.
std::array<std::optional<Distance>, 8> distances_from(std::size_t socket, std::size_t down) {
  std::array<std::optional<Distance>, 8> ports;
  for (std::size_t port = 0; port < ports.size(); ++port) {
    if (port == down) continue;
    ports[port] = port / 4 == socket ? Distance::local : Distance::other_socket;
  }
  return ports;
}

// How many of eight ranks on that socket take each port, and have it near.
std::map<std::size_t, int> count_users(std::size_t socket, std::size_t down,
                                       std::set<std::vector<std::size_t>>& shares) {
  std::map<std::size_t, int> users;
  for (std::size_t turn = 0; turn < 8; ++turn) {
    const std::vector<std::size_t> share =
        verbs::spread_over(distances_from(socket, down), turn, true);
    for (const std::size_t port : share) users[port] += socket == 2 || port / 4 == socket ? 1 : 0;
    shares.insert(share);
  }
  return users;
}

TEST_CASE("on eight separate rails any two ranks share one, also with a port down", "[ports]") {
  std::set<std::vector<std::size_t>> shares;
  for (std::size_t down = 0; down <= 8; ++down) {
    for (const std::size_t socket : {0U, 1U, 2U}) {
      std::map<std::size_t, int> users = count_users(socket, down, shares);
      CHECK_FALSE(users.contains(down));
      for (std::size_t port = 0; port < 8 && down == 8; ++port) {
        CHECK(users[port] == (socket == 2 ? 4 : port / 4 == socket ? 6 : 0));
      }
    }
  }
  for (const auto& a : shares) {
    for (const auto& b : shares) REQUIRE(std::ranges::find_first_of(a, b) != a.end());
  }
}

TEST_CASE_METHOD(PortHost, "a device that the lane can never use is no cause for a warning",
                 "[ports]") {
  const auto [device, why] = GENERATE(table<FakeFabric::Device, std::string>(
      {{{.name = "cxgb4_0", .transport = IBV_TRANSPORT_IWARP}, "cxgb4_0 is iWARP"},
       {{.name = "efa_0", .transport = IBV_TRANSPORT_UNSPECIFIED, .has_srq = false}, "neither"},
       {{.name = "efa_0", .has_srq = false}, "efa_0 has no shared receive queues"}}));
  devices = {device};
  CHECK(why_off().status() == Status::unsupported);  // Lanes warns of any other.
  CHECK_THAT(why_off().what(), contains(why));
  options.ports = {{device.name, {}}};
  CHECK(why_off().status() == Status::unreachable);

  options.ports = {};
  devices.push_back({.name = "rxe0", .speed = 1});
  CHECK(open()->devices() == "rxe0:1");
}

TEST_CASE_METHOD(PortHost, "the lane says which ports it uses, and why not the others", "[ports]") {
  devices[0].state = IBV_PORT_DOWN;
  devices[1].speed = 64;
  Findings findings;
  open({20})->describe(findings);
  std::map<std::string, std::string> said;
  for (const Finding& each : findings) said[each.topic + " " + each.value] = each.why;
  CHECK(said["port mlx5_6:1"] == "400 Gb/s, InfiniBand, near, full member of partition 0x7fff");
  CHECK_THAT(said["port mlx5_0:1"], contains("on another socket"));
  CHECK(said["gid mlx5_6:1 index 0, fe80::7"] == "InfiniBand");
  CHECK(said["unused port mlx5_11:1"] == "it is not active");
  CHECK_THAT(said["unused port mlx5_10:1"], contains("at 200 Gb/s it is slower"));
  CHECK_THAT(said["unused port mlx5_7:1"], contains("shares its adapter"));
  CHECK_THAT(said["unused port mlx5_8:1"], contains("is InfiniBand"));
  CHECK_THAT(said["unused port mlx5_5:1"], contains("nearer"));
  CHECK(std::ranges::count(findings, "unused port", &Finding::topic) == 8);
}

// Each member has four of eight separate rails, which all have the default prefix. So its
// neighbours often lack its rails, and only positions can link the pieces of the ring.
TEST_CASE("a ring of trials sorts the ports of thousands of ranks into networks", "[ports]") {
  std::array<std::optional<Distance>, 8> alike;
  alike.fill(Distance::local);
  std::mt19937_64 random(GENERATE(1U, 2U));
  std::vector<verbs::TrialResult> ring(GENERATE(5U, 9U, 2048U));
  for (std::size_t member = 0; member < ring.size(); ++member) {
    const std::vector<std::size_t> share = verbs::spread_over(alike, random(), true);
    ring[member].host = member;
    for (std::size_t rail = 0; rail < share.size(); ++rail) {
      verbs::QueuePairAddress& port = ring[member].ports[rail];
      port.pkey = 0xffff;
      port.mtu = IBV_MTU_4096;
      port.position = static_cast<std::uint8_t>(share[rail]);
    }
  }
  const auto truth = [&](std::size_t from, std::size_t to) {
    verbs::Reach reach{};
    for (std::size_t pair = 0; pair < 16; ++pair) {
      if (ring[from].ports[pair / 4].position == ring[to].ports[pair % 4].position) {
        verbs::add_rail(reach[pair / 4], pair % 4);
      }
    }
    return reach;
  };
  for (std::size_t member = 0; member < ring.size(); ++member) {
    ring[member].reached = truth(member, (member + 1) % ring.size());
  }

  verbs::Networks networks(ring);
  std::size_t missed = 0;
  std::size_t invented = 0;
  for (std::size_t from = 0; from < 5; ++from) {
    for (std::size_t to = from + 1; to < ring.size(); ++to) {
      const auto inferred = std::bit_cast<std::uint32_t>(networks.reach(from, to));
      missed += inferred == 0 ? 1 : 0;
      invented += (inferred & ~std::bit_cast<std::uint32_t>(truth(from, to))) != 0 ? 1 : 0;
    }
  }
  CAPTURE(ring.size());
  CHECK(missed == 0);
  CHECK(invented == 0);
}

}  // namespace
}  // namespace sharp::test
