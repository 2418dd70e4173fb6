#include "lane/verbs/hook_monitor.hpp"

#include <cstddef>
#include <cstdlib>

#include "base/shared_library.hpp"
#include "base/status.hpp"
#include "lane/verbs/unmap_trial.hpp"

#if SHARP_HAVE_UCX
#include <ucm/api/ucm.h>

#include "lane/ucx/library.hpp"
#endif

namespace sharp::verbs {
namespace {

void log_unmap(void* log, const void* start, std::size_t size) {
  static_cast<UnmapLog*>(log)->add(AddressRange::of({static_cast<const std::byte*>(start), size}));
}

// Null unless Open MPI is in the process, and has installed its hooks.
HookMonitor::OpalRegister find_open_mpi() {
  for (const char* file : {"libopen-pal.so.80", "libopen-pal.so.40"}) {  // Of 5, and of 3 and 4.
    if (!SharedLibrary::is_loaded(file)) continue;
    const SharedLibrary opal(file);
    if (opal.find<int (*)()>("opal_mem_hooks_support_level")() != 0) {
      return opal.find<HookMonitor::OpalRegister>("opal_mem_hooks_register_release");
    }
  }
  return nullptr;
}

// Returns false if Open MPI had the callback already.
bool subscribe_to_open_mpi(HookMonitor::OpalRegister register_release, UnmapLog& log) {
  const auto on_unmap = [](void* start, std::size_t size, void* to, bool /*from_allocator*/) {
    log_unmap(to, start, size);
  };
  return register_release(on_unmap, &log) == 0;
}

#if SHARP_HAVE_UCX
void subscribe_to_ucx(UnmapLog& log) {
  static bool is_subscribed = false;  // A forked child inherits the handler.
  if (is_subscribed) return;
  const auto set_handler = ucx::load_library("libucs.so.0")
                               .find<decltype(&ucm_set_event_handler)>("ucm_set_event_handler");
  const auto on_unmap = [](ucm_event_type_t, ucm_event_t* event, void* to) {
    log_unmap(to, event->vm_unmapped.address, event->vm_unmapped.size);
  };
  is_subscribed = set_handler(UCM_EVENT_VM_UNMAPPED, 0, on_unmap, &log) == UCS_OK;
}
#else
void subscribe_to_ucx(UnmapLog& /*log*/) {
  throw Error(Status::unsupported, "this build does not have UCX's memory hooks");
}
#endif

}  // namespace

// It changes when a library patches munmap, or takes its patch back.
HookMonitor::Prologue HookMonitor::prologue_of_munmap() {
  static const auto* const code = SharedLibrary("libc.so.6").find<const void*>("munmap");
  return load<Prologue>(code);
}

bool HookMonitor::start(Patching patching) {
  catch_up();
  if (prologue_ != prologue_of_munmap()) {
    try {
      name_ = subscribe(patching);
    } catch (const Error& error) {
      failure_ = error.what();
    }
    prologue_ = prologue_of_munmap();
  }
  return name_ != nullptr;
}

void HookMonitor::catch_up() {
  if (name_ == nullptr) return;
  // MPI_Finalize drops Open MPI's callbacks, and may leave its patch in place.
  const bool was_dropped = open_mpi_ != nullptr && subscribe_to_open_mpi(open_mpi_, *log_);
  if (!was_dropped && prologue_ == prologue_of_munmap()) return;
  name_ = nullptr;
  prologue_.reset();
  log_->add(UnmapLog::kEverything);
}

const char* HookMonitor::subscribe(Patching patching) {
  open_mpi_ = find_open_mpi();
  if (open_mpi_ != nullptr) {
    subscribe_to_open_mpi(open_mpi_, *log_);
    if (passes_trial()) return "Open MPI's memory hooks";
    open_mpi_ = nullptr;
  }
  if (patching == Patching::none && !SharedLibrary::is_loaded("libucs.so.0")) {
    throw Error(Status::unsupported, "the process has no memory hooks to share");
  }
  subscribe_to_ucx(*log_);
  if (passes_trial()) return "UCX's memory hooks";
  throw Error(Status::unsupported, "UCX's memory hooks do not work in this process");
}

// Hooks can also miss the calls that the allocator makes.
bool HookMonitor::passes_trial() {
  if (find_unseen_call(*this, *log_) != nullptr) return false;
  constexpr std::size_t kSize = 64 * MiB;  // Beyond this, glibc always maps a block of its own.
  // NOLINTBEGIN(*-no-malloc)
  void* volatile block = std::malloc(kSize);  // Volatile, or the compiler drops both calls.
  return block != nullptr && logs_release(*this, *log_, {static_cast<std::byte*>(block), kSize},
                                          [&] { std::free(block); });
  // NOLINTEND(*-no-malloc)
}

}  // namespace sharp::verbs
