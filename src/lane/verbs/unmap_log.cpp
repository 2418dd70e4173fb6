#include "lane/verbs/unmap_log.hpp"

#include "base/status.hpp"

namespace sharp::verbs {
namespace {

std::atomic<UnmapListener>& unmap_listener() {
  static constinit std::atomic<UnmapListener> listener = nullptr;
  return listener;
}

}  // namespace

void forward_unmaps(UnmapListener listener) {
  unmap_listener() = listener;
}

}  // namespace sharp::verbs

#if SHARP_HAVE_UCX
#include <sys/mman.h>
#include <ucm/api/ucm.h>

#include <cstdlib>
#include <optional>

#include "base/immortal.hpp"
#include "lane/ucx/library.hpp"

namespace sharp::verbs {
namespace {

using Prologue = std::array<std::uint8_t, 32>;

// It changes when another library patches munmap over UCX's hook, and so silences that.
Prologue prologue_of_munmap() {
  static const auto* const code = SharedLibrary("libc.so.6").find<const void*>("munmap");
  return load<Prologue>(code);
}

class HookedLog final : public UnmapLog {
 public:
  HookedLog() {
    try {
      install();
    } catch (const Error& error) {
      failure_ = error;
    }
  }

  const std::optional<Error>& failure() const { return failure_; }
  bool is_sound() const override { return prologue_of_munmap() == prologue_; }

 private:
  void install() {
    const auto set_handler = ucx::load_library("libucs.so.0")
                                 .find<decltype(&ucm_set_event_handler)>("ucm_set_event_handler");
    const auto on_unmap = [](ucm_event_type_t, ucm_event_t* event, void* log) {
      const auto begin = reinterpret_cast<std::uintptr_t>(event->vm_unmapped.address);
      const AddressRange range{begin, begin + event->vm_unmapped.size};
      static_cast<UnmapLog*>(log)->add(range);
      if (const UnmapListener listener = unmap_listener()) listener(range);
    };
    if (set_handler(UCM_EVENT_VM_UNMAPPED, 0, on_unmap, static_cast<UnmapLog*>(this)) != UCS_OK ||
        !sees_unmaps()) {
      throw Error(Status::unsupported, "UCX's memory hooks do not work in this process");
    }
    prologue_ = prologue_of_munmap();
  }

  // Both a direct unmap, and one that the allocator makes.
  bool sees_unmaps() const {                 // NOLINT(*-to-static): its lambda reads the log.
    constexpr std::size_t kSize = 64 * MiB;  // Beyond this, glibc always maps a block of its own.
    const auto sees = [&](void* memory, auto release) {
      const auto middle = reinterpret_cast<std::uintptr_t>(memory) + kSize / 2;
      std::uint64_t place = 0;
      read(place, [](AddressRange) {});
      release(memory);
      bool seen = false;
      read(place, [&](AddressRange range) { seen |= range.contains({middle, middle + 1}); });
      return seen;
    };
    // NOLINTBEGIN(*-no-malloc)
    return sees(::mmap(nullptr, kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                [](void* memory) { ::munmap(memory, kSize); }) &&
           sees(std::malloc(kSize), [](void* memory) {
             void* volatile kept = memory;  // Or the compiler drops both calls.
             std::free(kept);
           });
    // NOLINTEND(*-no-malloc)
  }

  Prologue prologue_{};
  std::optional<Error> failure_;
};

}  // namespace

const UnmapLog& process_unmap_log() {
  const auto& log = immortal<HookedLog>();
  if (const std::optional<Error>& failure = log.failure()) throw Error(*failure);
  return log;
}

}  // namespace sharp::verbs
#else
const sharp::verbs::UnmapLog& sharp::verbs::process_unmap_log() {
  throw Error(Status::unsupported, "this build does not have UCX's memory hooks");
}
#endif
