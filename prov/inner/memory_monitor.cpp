#include "prov/inner/memory_monitor.hpp"

#include <rdma/fi_domain.h>
#include <rdma/fi_ext.h>
#include <rdma/providers/fi_prov.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "base/raised_flag.hpp"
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
        .subscribe = [](fid_mem_monitor*, const void*, std::size_t) { return 0; },
        .unsubscribe = [](fid_mem_monitor*, const void*, std::size_t) {},
        .valid =
            [](fid_mem_monitor*, const void*, std::size_t) {
              return instance().log_ != nullptr && instance().log_->is_sound();
            }};
    fid.fclass = FI_CLASS_MEM_MONITOR;
    export_ops = &table;
  }

  // A debug build of libfabric asserts at exit that this has been done.
  ~MemoryMonitor() {
    if (is_imported_ && !is_running_) fi_close(&fid);
  }

  static int start(fid_mem_monitor* /*monitor*/) {
    if (is_unwanted()) return -FI_ENOSYS;
    try {
      instance().log_ = &verbs::process_unmap_log();
    } catch (const Error& error) {
      throw Declined(FI_ENOSYS, "libfabric's registration cache is off: {}", error.what());
    }
    verbs::forward_unmaps([](AddressRange range) {
      MemoryMonitor& monitor = instance();
      if (!monitor.is_running_) return;
      monitor.import_ops->notify(&monitor, reinterpret_cast<void*>(range.begin), range.size());
    });
    instance().is_running_ = true;
    return 0;
  }

  std::mutex mutex_;
  bool is_imported_ = false;
  std::atomic<bool> is_running_ = false;
  const verbs::UnmapLog* log_ = nullptr;
};

bool may_start_memory_hooks(std::string_view provider) {
  constexpr std::array kWithoutCache{"tcp", "net", "shm", "sockets", "udp"};
  constexpr std::array kWithoutHooks{"disabled", "userfaultfd", "uffd", "kdreg2"};
  char* chosen = nullptr;
  fi_param_get_str(nullptr, "mr_cache_monitor", &chosen);
  return std::ranges::count(kWithoutCache, provider.substr(0, provider.find(';'))) == 0 &&
         (chosen == nullptr || std::ranges::count(kWithoutHooks, std::string_view(chosen)) == 0);
}

}  // namespace

Owned<fid_domain> open_domain_keeping_hooks(fid_fabric& fabric, fi_info& info,
                                            std::string_view provider, bool wants_cache) {
  if (may_start_memory_hooks(provider)) MemoryMonitor::instance().import();
  // Other providers than verbs may fail to open without their cache.
  std::optional<RaisedFlag> without_cache;
  if (!wants_cache && provider.starts_with("verbs")) {
    without_cache.emplace(MemoryMonitor::is_unwanted());
  }
  return open_inner<fid_domain>("fi_domain", fi_domain, &fabric, &info);
}

}  // namespace sharp::prov
