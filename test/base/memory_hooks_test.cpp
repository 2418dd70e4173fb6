// These need a process that has not loaded UCX, and has no sanitizer. Each hooks only a child.

#include "base/memory_hooks.hpp"

#include <sys/mman.h>
#include <sys/shm.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "base/shared_library.hpp"
#include "lane/verbs/find_monitor.hpp"
#include "support/catch.hpp"
#include "support/fake_platform.hpp"
#include "support/process_state.hpp"
#include "support/unmaps.hpp"

#if SHARP_HAVE_UCX
#include "lane/ucx/ucx_lane.hpp"

namespace sharp::test {
namespace {

template <class Action>
bool is_refused_for(std::string_view reason, Action action) {
  try {
    action();
  } catch (const Error& error) {
    return std::string_view(error.what()).find(reason) != std::string_view::npos;
  }
  return false;
}

void patch(const char* function, std::size_t offset, Bytes code) {
  auto* const start = SharedLibrary("libc.so.6").find<std::byte*>(function);
  const auto page = static_cast<std::size_t>(::getpagesize());
  expect(::mprotect(start - reinterpret_cast<std::uintptr_t>(start) % page, 2 * page,
                    PROT_READ | PROT_WRITE | PROT_EXEC) == 0,
         "cannot patch");
  copy_bytes(start + offset, code);
}

// libfabric's patch on aarch64: movz x15, three of movk x15, and br x15.
constexpr std::array<std::uint32_t, 5> kArmPatch{0xd2e0000f, 0xf2dfffef, 0xf2a2468f, 0xf28acf0f,
                                                 0xd61f01e0};

void expect_monitor(const std::string& name) {
  const Finding monitor = verbs::process_unmap_log().describe();
  expect(monitor.value == name, "the monitor is " + monitor.value);
}

TEST_CASE("a patch of any form keeps UCX and its hooks out", "[.][hooks]") {
  CHECK(find_hooked_memory_function() == nullptr);
  const std::size_t offset = GENERATE(0U, 4U);  // It may come after a landing pad.
  CHECK(Child([&] {
          refuse_userfaultfd();
          patch("shmdt", offset, bytes_of(kArmPatch));

          FakePlatform platform;
          constexpr std::string_view kReason = "another library has hooked shmdt";
          expect(is_refused_for(kReason, verbs::process_unmap_log), "the cache has its hooks");
          expect(is_refused_for(kReason, [&] { make_ucx_lane(platform, {}); }), "the lane is on");
          expect(!SharedLibrary::is_loaded("libucs.so.0"), "UCX is loaded");

          ::setenv("UCX_MEM_EVENTS", "no", 1);  // NOLINT(concurrency-mt-unsafe)
          make_ucx_lane(platform, {});
          expect(find_hooked_memory_function() == std::string_view("shmdt"), "it has patched");
        }).succeeds());
}

template <class Hooks>
void check_shared(const std::string& name) {
  const bool has_userfault = GENERATE(false, true) && kernel_has_userfaultfd();
  CHECK(Child([&] {
          if (!has_userfault) refuse_userfaultfd();
          const Hooks hooks;
          const auto hooked = code_of_munmap();
          expect_monitor(has_userfault ? "userfaultfd" : name);
          expect_libc_unmaps_logged();

          // Only hooks can watch this.
          const int id = ::shmget(IPC_PRIVATE, MiB, IPC_CREAT | 0600);
          void* const segment = ::shmat(id, nullptr, 0);
          ::shmctl(id, IPC_RMID, nullptr);
          Watched watched(segment, MiB);
          ::shmdt(segment);
          expect(watched.is_stale(), "shmdt is missed");
          expect(code_of_munmap() == hooked && hooks.see_unmaps(), "the hooks are displaced");
        }).succeeds());
}

TEST_CASE("UCX's hooks serve what userfaultfd cannot", "[.][hooks]") {
  check_shared<UcxHooks>("UCX's memory hooks");
}

TEST_CASE("Open MPI's hooks serve what userfaultfd cannot", "[.][hooks]") {
  if (lacks("Open MPI", OpenMpiHooks::is_installable())) return;
  check_shared<OpenMpiHooks>("Open MPI's memory hooks");
}

TEST_CASE("UCX is loaded for its hooks as a last resort", "[.][hooks]") {
  const std::string obstacle = GENERATE("seccomp", "libfabric's setting", "another userfaultfd");
  CAPTURE(obstacle);
  CHECK(Child([&] {
          if (obstacle == "seccomp") {
            refuse_userfaultfd();
          } else if (obstacle == "libfabric's setting") {
            ::setenv("FI_MR_CACHE_MONITOR", "userfaultfd", 1);  // NOLINT(concurrency-mt-unsafe)
          } else {
            open_userfaultfd();
          }
          expect_monitor("UCX's memory hooks");
          expect_libc_unmaps_logged();
        }).succeeds());
}

TEST_CASE("when one library displaces another's hooks, the log forgets all and moves over",
          "[.][hooks]") {
  if (lacks("Open MPI", OpenMpiHooks::is_installable())) return;
  CHECK(Child([] {
          refuse_userfaultfd();
          Watched watched(map_pages(MiB), MiB);
          const OpenMpiHooks hooks;
          expect(watched.is_stale(), "it trusts hooks that are gone");
          expect_monitor("Open MPI's memory hooks");
          expect_libc_unmaps_logged();
        }).succeeds());
}

TEST_CASE("when Open MPI drops its callbacks and keeps its patch, the log forgets all",
          "[.][hooks]") {
  if (lacks("Open MPI", OpenMpiHooks::is_installable())) return;
  CHECK(Child([] {
          refuse_userfaultfd();
          const OpenMpiHooks hooks;
          void* const pages = map_pages(MiB);
          Watched watched(pages, MiB);
          hooks.finalize();
          expect(!hooks.see_unmaps(), "Open MPI has kept its callbacks");
          ::munmap(pages, MiB);
          expect(watched.is_stale(), "it trusts a callback that is gone");
        }).succeeds());
}

TEST_CASE("hooks that fail their trial are not used, which is said once", "[.][hooks]") {
  CHECK(Child([] {
          refuse_userfaultfd();
          ::setenv("UCX_MEM_EVENTS", "no", 1);  // NOLINT(concurrency-mt-unsafe)
          FakePlatform platform;
          using enum verbs::Use;
          verbs::check_monitor({.use = always, .owner_has_rdma = true}, platform);
          verbs::check_monitor({.use = if_fastest}, platform);
          verbs::check_monitor({.cache_bytes = 0, .use = if_fastest, .owner_has_rdma = true},
                               platform);
          expect(platform.warnings.empty(), "it has looked for a monitor too early");
          const auto yield = [&] {
            verbs::check_monitor({.use = if_fastest, .owner_has_rdma = true}, platform);
          };
          expect(is_refused_for("userfaultfd", yield) && is_refused_for("hooks do not work", yield),
                 "the lane does not yield to the owner");
          expect(platform.warnings.size() == 1, "not one warning");
        }).succeeds());
}

TEST_CASE("UCX is told how many endpoints to expect", "[.][hooks]") {
  const auto [variables, count] = GENERATE(table<Environment, std::string>({
      {{{"PMI_RANK", "0"}, {"PMI_SIZE", "700"}}, "700"},
      {{{"PMI_RANK", "0"}, {"PMI_SIZE", "700"}, {"FI_UNIVERSE_SIZE", "90"}}, "90"},
  }));
  CHECK(Child([variables = variables, count = count] {
          const ScopedEnvironment verbose({{"UCX_LOG_LEVEL", "debug"}, {"UCX_LOG_FILE", "stderr"}});
          FakePlatform platform;
          platform.variables = variables;
          const auto states_count = [&](const std::string& line) {
            return line.ends_with("estimated number of endpoints is " + count);
          };
          expect(std::ranges::any_of(log_of([&] { make_ucx_lane(platform, {}); }), states_count),
                 "UCX's log does not have the number");
        }).succeeds());
}

}  // namespace
}  // namespace sharp::test
#endif
