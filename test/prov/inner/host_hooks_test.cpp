// The pair that an RDMA host gets, verbs;ofi_rxm with the verbs lane, in a program that has memory
// hooks of its own. Each case needs a device, and a process to itself.

#if SHARP_HAVE_UCX
#include <sys/mman.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "client/owner.hpp"
#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/deadline.hpp"
#include "support/host_hooks.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

constexpr std::size_t kRegion = 1 << 20;

std::size_t pinned_bytes() {
  for (const std::string& line : lines_of("/proc/self/status")) {
    if (line.starts_with("VmPin:")) return 1024 * std::stoul(line.substr(line.find(':') + 1));
  }
  return 0;
}

WorldOptions on_rdma_host(std::uint64_t caps, bool is_guest) {
  return {.settings = {{"FI_SHARP_IFACE", ""}},
          .hosts = {0, 1},
          .client = {.caps = caps, .is_guest = is_guest}};
}

TEST_CASE("an RDMA host needs no settings, and keeps its memory hooks", "[.][rdma host]") {
  const UcxHooks hooks;
  REQUIRE(hooks.see_unmaps());
  {
    World world(2, on_rdma_host(FI_COLLECTIVE, true));
    REQUIRE(world[0].info->ep_attr->protocol == FI_PROTO_RXM);
    REQUIRE(std::filesystem::exists(std::filesystem::path("/sys/class/infiniband") /
                                    world[0].info->domain_attr->name));
    CHECK(hooks.see_unmaps());
    const Team team = world.join();
    CHECK(world.reduces_correctly(team, 2));
    CHECK(world.reduces_correctly(team, 100000));
    CHECK(world[0].traffic("peer").sends == 0);
    CHECK(world[0].traffic("verbs").sent_bytes >= 400000);
    CHECK(world[0].lane_state("verbs").copied_bytes == 0);
    CHECK(hooks.see_unmaps());
  }
  CHECK(hooks.see_unmaps());
}

TEST_CASE("the inner provider's cache learns of unmaps, and the host's hooks stay",
          "[.][inner cache]") {
  const UcxHooks hooks;
  World world(2, on_rdma_host(FI_TAGGED, false));
  REQUIRE(world[0].info->ep_attr->protocol == FI_PROTO_RXM);
  void* sent = nullptr;
  std::vector<char> received(kRegion);
  for (const char letter : {'a', 'b'}) {
    sent = ::mmap(sent, kRegion, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | (sent != nullptr ? MAP_FIXED_NOREPLACE : 0), -1, 0);
    REQUIRE(sent != MAP_FAILED);
    std::fill_n(static_cast<char*>(sent), kRegion, letter);
    const std::size_t pinned = pinned_bytes();
    std::vector<Call> calls(2);
    REQUIRE(fi_trecv(world[1].ep.get(), received.data(), kRegion, nullptr, FI_ADDR_UNSPEC, 0, 0,
                     &calls[1]) == 0);
    poll_until([&] { world.progress(); },
               [&] {
                 return fi_tsend(world[0].ep.get(), sent, kRegion, nullptr, world[0].address_of[1],
                                 0, calls.data()) == 0;
               });
    world.await_all(calls);
    CHECK(std::ranges::count(received, letter) == kRegion);
    if (letter == 'a') CHECK(pinned_bytes() >= pinned + 2 * kRegion);  // The cache is on.
    ::munmap(sent, kRegion);
  }
  CHECK(hooks.see_unmaps());
}

// As a program has them that uses the verbs provider itself.
void install_libfabric_hooks() {
  ::unsetenv("FI_PROVIDER");                       // NOLINT(concurrency-mt-unsafe)
  ::setenv("FI_MR_CACHE_MONITOR", "memhooks", 1);  // NOLINT(concurrency-mt-unsafe)
  const auto before = code_of_munmap();
  fi_info* const hints = fi_allocinfo();
  hints->fabric_attr->prov_name = ::strdup("verbs");
  hints->ep_attr->type = FI_EP_MSG;
  hints->mode = FI_CONTEXT | FI_RX_CQ_DATA;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  fi_info* info = nullptr;
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  expect(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints, &info) == 0 &&
             fi_fabric(info->fabric_attr, &fabric, nullptr) == 0 &&
             fi_domain(fabric, info, &domain, nullptr) == 0,
         "cannot open a domain of verbs");
  expect(code_of_munmap() != before, "libfabric has patched nothing");
}

// Sums between two hosts at the default settings, in buffers that are twice mapped anew at one
// address. Returns what the verbs lane has done.
sharp_lane_state sum_in_remapped_buffers() {
  constexpr std::size_t kCount = 32768;
  constexpr std::size_t kSize = 2 * kCount * sizeof(int);
  World world(2, {.hosts = {0, 1}});
  const Team team = world.join();
  int* data = nullptr;
  for (int round = 1; round <= 3; ++round) {
    data = static_cast<int*>(map_pages(kSize, data));
    std::fill_n(data, 2 * kCount, round);
    std::vector<Call> calls(2);
    for (const std::size_t rank : {0U, 1U}) {
      int* const mine = data + rank * kCount;
      expect(team[rank].allreduce(mine, mine, kCount, DataType::int32, ReduceOp::sum,
                                  calls[rank]) == 0,
             "the call is refused");
    }
    world.await_all(calls);
    expect(std::count(data, data + 2 * kCount, 2 * round) == 2 * kCount, "wrong sum");
    ::munmap(data, kSize);
  }
  expect(world[0].traffic("verbs").sent_bytes >= 3 * kSize / 2, "the data has avoided the lane");
  return world[0].lane_state("verbs");
}

// Empty if the lane is on.
std::string why_off_under_an_owner() {
  const Descriptor owners_device(::open("/dev/infiniband/uverbs0", O_RDWR | O_CLOEXEC));
  sharp_owner idle{};
  idle.size = sizeof idle;
  idle.name = "idle";
  idle.send = [](auto...) { return -FI_EAGAIN; };
  idle.receive = [](auto...) { return -FI_EAGAIN; };
  idle.cancel = [](auto...) {};
  idle.poll = [](auto...) { return std::size_t{0}; };
  const client::Owner owner(idle);
  void* ops = nullptr;
  sharp_lane_state state{};
  expect(fi_open_ops(&owner.ep()->fid, SHARP_OPS_EP, 0, &ops, nullptr) == 0 &&
             static_cast<sharp_ops_ep*>(ops)->lane_state(owner.ep(), "verbs", &state) == 0,
         "cannot ask for the lane's state");
  return state.why_off != nullptr ? state.why_off : "";
}

TEST_CASE("ordinary buffers are not copied, whoever owns the memory hooks", "[.][monitors]") {
  const auto [host, install, has_userfault] = GENERATE(table<std::string, void (*)(), bool>({
      {"Open MPI", [] { OpenMpiHooks(); }, true},
      {"Open MPI", [] { OpenMpiHooks(); }, false},
      {"UCX", [] { UcxHooks(); }, false},  // With userfaultfd, it is [rdma host].
      {"libfabric", install_libfabric_hooks, true},
  }));
  CAPTURE(host, has_userfault);
  if (host == "Open MPI" && lacks("Open MPI", OpenMpiHooks::is_installable())) return;
  CHECK(Child([install = install, has_userfault = has_userfault] {
          if (!has_userfault) refuse_userfaultfd();
          install();
          const auto hooked = code_of_munmap();
          expect(sum_in_remapped_buffers().copied_bytes == 0, "it has copied");
          expect(why_off_under_an_owner().empty(), "the lane has yielded to an owner");
          expect(code_of_munmap() == hooked, "the host's hooks are displaced");
        }).succeeds());
}

TEST_CASE("with no monitor the lane stages, or yields to an owner, and warns once",
          "[.][monitors]") {
  CHECK(Child([] {
          refuse_userfaultfd();
          install_libfabric_hooks();
          std::uint64_t copied = 0;
          std::string why_off;
          const std::vector<std::string> log = log_of([&] {
            copied = sum_in_remapped_buffers().copied_bytes;
            why_off = why_off_under_an_owner();
          });
          expect(copied > 0, "nothing is staged");
          expect(why_off.starts_with("no memory monitor works"), "under an owner: " + why_off);
          const auto is_warning = [](const std::string& line) {
            return line.find("no memory monitor works") != std::string::npos;
          };
          expect(std::ranges::count_if(log, is_warning) == 1, "not one warning");
        }).succeeds());
}

}  // namespace
}  // namespace sharp::test
#endif
