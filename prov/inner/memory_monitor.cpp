#include "prov/inner/memory_monitor.hpp"

#include <pthread.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_ext.h>
#include <rdma/providers/fi_prov.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>

#include "base/memory_hooks.hpp"
#include "base/raised_flag.hpp"
#include "base/signals_blocked.hpp"
#include "lane/verbs/unmap_log.hpp"
#include "prov/abi.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {
namespace {

// libfabric keeps it for good, and so uses it for the host program's later domains too.
class MemoryMonitor : public fid_mem_monitor, NonMovable {
 public:
  static MemoryMonitor& instance() {
    static MemoryMonitor monitor;
    return monitor;
  }

  // Set on the thread that is opening a domain which should have no cache.
  static bool& is_unwanted() {
    thread_local bool flag = false;
    return flag;
  }

  // libfabric refuses if it has imported another, or if its own is running. Opening a domain then
  // patches nothing. Its own may have stopped by the next time.
  void import() {
    const std::scoped_lock lock(mutex_);
    is_imported_ = is_imported_ ||
                   fi_import(abi::kInnerVersion, "mr_cache", nullptr, 0, 0, &fid, nullptr) == 0;
  }

 private:
  MemoryMonitor() : fid_mem_monitor{} {
    static constinit fi_ops_mem_monitor table{
        .size = sizeof(fi_ops_mem_monitor),
        .start = Function<start>::call,
        .stop = [](fid_mem_monitor*) { instance().is_running_ = false; },
        .subscribe = Function<subscribe>::call,
        .unsubscribe = [](fid_mem_monitor*, const void*, std::size_t) {},
        .valid = is_valid};
    fid.fclass = FI_CLASS_MEM_MONITOR;
    export_ops = &table;
  }

  // A debug build of libfabric asserts at exit that this has been done.
  ~MemoryMonitor() {
    if (is_imported_ && !is_running_) fi_close(&fid);
  }

  static int start(fid_mem_monitor* /*monitor*/) {
    if (is_unwanted()) return -FI_ENOSYS;
    MemoryMonitor& self = instance();
    try {
      self.log_ = &verbs::process_unmap_log();
    } catch (const Error& error) {
      throw Declined(FI_ENOSYS, "libfabric's registration cache is off: {}", error.what());
    }
    if (self.forwarding_process_ != ::getpid()) {  // A forked child needs a thread of its own.
      const SignalsBlocked blocked;
      std::thread([&self, &log = *self.log_] { self.forward_unmaps(log); }).detach();
      self.forwarding_process_ = ::getpid();
    }
    self.is_running_ = true;
    return 0;
  }

  // This has a thread to itself, since `notify` takes a lock of libfabric's. If the thread that
  // munmap waits for took that lock, a holder that freed memory would deadlock.
  [[noreturn]] void forward_unmaps(const verbs::UnmapLog& log) {
    ::pthread_setname_np(::pthread_self(), "sharp-notify");
    for (std::uint64_t place = forwarded_;; forwarded_ = place) {
      log.wait(place);
      log.read(place, [&](AddressRange range) {
        if (!is_running_) return;
        import_ops->notify(this, reinterpret_cast<void*>(range.begin), range.size());
      });
    }
  }

  // If it fails, libfabric does not cache that registration.
  static int subscribe(fid_mem_monitor* /*monitor*/, const void* start, std::size_t size) {
    const Bytes memory(static_cast<const std::byte*>(start), size);
    // NOLINTNEXTLINE(clang-analyzer-core.*): libfabric calls start first.
    return instance().log_->watch(AddressRange::of(memory)) ? 0 : -FI_EFAULT;
  }

  // libfabric asks at every hit. The answer covers the unmaps that it has not been told of yet.
  static bool is_valid(fid_mem_monitor* /*monitor*/, const void* start, std::size_t size) {
    const auto range = AddressRange::of({static_cast<const std::byte*>(start), size});
    verbs::UnmapLog& log = *instance().log_;  // NOLINT(clang-analyzer-core.*): as in subscribe.
    log.catch_up();
    bool is_unmapped = false;
    std::uint64_t place = instance().forwarded_;
    log.read(place, [&](AddressRange unmapped) { is_unmapped |= unmapped.overlaps(range); });
    return !is_unmapped;
  }

  std::mutex mutex_;
  bool is_imported_ = false;
  std::atomic<bool> is_running_ = false;
  verbs::UnmapLog* log_ = nullptr;
  pid_t forwarding_process_ = 0;
  std::atomic<std::uint64_t> forwarded_ = 0;  // The place in the log that libfabric has reached.
};

bool may_start_memory_hooks(std::string_view provider) {
  constexpr std::array kWithoutCache{"tcp", "net", "shm", "sockets", "udp"};
  constexpr std::array kWithoutHooks{"disabled", "userfaultfd", "uffd", "kdreg2"};
  char* chosen = nullptr;
  fi_param_get_str(nullptr, "mr_cache_monitor", &chosen);
  return std::ranges::count(kWithoutCache, provider.substr(0, provider.find(';'))) == 0 &&
         (chosen == nullptr || std::ranges::count(kWithoutHooks, std::string_view(chosen)) == 0);
}

// efa fails to open if the monitor of its cache does not start. Where sharp has none that works,
// libfabric's own hooks will do, provided that they displace nobody's.
bool needs_libfabrics_hooks(std::string_view provider) {
  if (provider != "efa") return false;
  try {
    verbs::process_unmap_log();
    return false;
  } catch (const Error&) {
    return find_hooked_memory_function() == nullptr;
  }
}

}  // namespace

Owned<fid_domain> open_domain_keeping_hooks(fid_fabric& fabric, fi_info& info,
                                            std::string_view provider, bool wants_cache) {
  if (may_start_memory_hooks(provider) && !needs_libfabrics_hooks(provider)) {
    MemoryMonitor::instance().import();
  }
  // Other providers than verbs may fail to open without their cache.
  std::optional<RaisedFlag> without_cache;
  if (!wants_cache && provider.starts_with("verbs")) {
    without_cache.emplace(MemoryMonitor::is_unwanted());
  }
  return open_inner<fid_domain>("fi_domain", fi_domain, &fabric, &info);
}

}  // namespace sharp::prov
