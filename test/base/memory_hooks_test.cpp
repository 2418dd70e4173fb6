#include "base/memory_hooks.hpp"

#include <sys/mman.h>

#include <string_view>

#include "base/shared_library.hpp"
#include "lane/verbs/unmap_log.hpp"
#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/fake_platform.hpp"

#if SHARP_HAVE_UCX
#include "lane/ucx/ucx_lane.hpp"

namespace sharp::test {
namespace {

template <class Action>
bool is_refused_for_hook(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return std::string_view(error.what()).starts_with("another library has hooked shmdt");
  }
  return false;
}

// Tagged apart, since it needs a process that has not loaded UCX, and has no sanitizer.
TEST_CASE("a patch of any form keeps UCX and its hooks out", "[.][hooks]") {
  CHECK(find_hooked_memory_function() == nullptr);
  CHECK(Child([] {
          auto* code = SharedLibrary("libc.so.6").find<unsigned char*>("shmdt");
          const auto page = static_cast<std::size_t>(::getpagesize());
          expect(::mprotect(code - reinterpret_cast<std::uintptr_t>(code) % page, 2 * page,
                            PROT_READ | PROT_WRITE | PROT_EXEC) == 0,
                 "cannot patch");
          code[5] ^= 1;

          FakePlatform platform;
          expect(is_refused_for_hook(verbs::process_unmap_log), "the cache has its hooks");
          expect(is_refused_for_hook([&] { make_ucx_lane(platform, {}); }), "the lane is on");
          expect(!SharedLibrary::is_loaded("libucs.so.0"), "UCX is loaded");

          ::setenv("UCX_MEM_EVENTS", "no", 1);  // NOLINT(concurrency-mt-unsafe)
          make_ucx_lane(platform, {});
          expect(find_hooked_memory_function() == std::string_view("shmdt"), "it has patched");
        }).succeeds());
}

}  // namespace
}  // namespace sharp::test
#endif
