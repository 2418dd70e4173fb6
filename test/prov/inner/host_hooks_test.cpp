// The pair that an RDMA host gets, verbs;ofi_rxm with the verbs lane, in a program that has memory
// hooks of its own. Each case needs a device, and a process to itself.

#if SHARP_HAVE_UCX
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucm/api/ucm.h>

#include <algorithm>
#include <atomic>

#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

constexpr std::size_t kRegion = 1 << 20;

// As an MPI that runs on UCX has them.
class HostHooks {
 public:
  HostHooks() {
    const auto set_handler = reinterpret_cast<decltype(&ucm_set_event_handler)>(
        ::dlsym(::dlopen("libucs.so.0", RTLD_NOW), "ucm_set_event_handler"));
    REQUIRE(set_handler(
                UCM_EVENT_VM_UNMAPPED, 0, [](ucm_event_type_t, ucm_event_t*, void*) { ++unmaps(); },
                nullptr) == UCS_OK);
  }

  static bool see_unmaps() {
    void* region = ::mmap(nullptr, kRegion, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const int before = unmaps();
    ::munmap(region, kRegion);
    return unmaps() > before;
  }

 private:
  static std::atomic<int>& unmaps() {
    static std::atomic<int> count;
    return count;
  }
};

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
  const HostHooks hooks;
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
    CHECK(world[0].traffic("peer").sends > 0);
    CHECK(world[0].traffic("verbs").sent_bytes >= 400000);
    CHECK(world[0].lane_state("verbs").copied_bytes == 0);
    CHECK(hooks.see_unmaps());
  }
  CHECK(hooks.see_unmaps());
}

TEST_CASE("the inner provider's cache learns of unmaps from the host's hooks", "[.][inner cache]") {
  const HostHooks hooks;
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

}  // namespace
}  // namespace sharp::test
#endif
