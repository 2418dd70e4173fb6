#include "lane/verbs/unmap_log.hpp"

#include <pthread.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/immortal.hpp"
#include "base/status.hpp"
#include "lane/verbs/hook_monitor.hpp"
#include "lane/verbs/userfault_monitor.hpp"

namespace sharp::verbs {
namespace {

class ProcessLog final : public UnmapLog {
 public:
  ProcessLog() {
    ::pthread_atfork(nullptr, nullptr, [] { immortal<ProcessLog>().restart_in_child(); });
  }

  bool watch(AddressRange range) override {
    const std::scoped_lock lock(monitors_.mutex);
    return (has_userfault() && monitors_.userfault->watch(range)) || has_hooks();
  }

  void catch_up() override {
    const std::scoped_lock lock(monitors_.mutex);
    if (monitors_.userfault) monitors_.userfault->catch_up();
    monitors_.hooks.catch_up();
  }

  Finding describe() override {
    const std::scoped_lock lock(monitors_.mutex);
    if (has_userfault()) return {{}, "userfaultfd", "it patches nothing"};
    require_hooks();
    return {{}, monitors_.hooks.name(), monitors_.userfault->failure()};
  }

  void require_monitor() {
    const std::scoped_lock lock(monitors_.mutex);
    if (!has_userfault()) require_hooks();
  }

 private:
  struct Monitors {
    explicit Monitors(UnmapLog& log) : hooks(log) {}

    std::mutex mutex;
    std::optional<UserfaultMonitor> userfault;
    HookMonitor hooks;
  };

  bool has_userfault() {
    if (!monitors_.userfault) monitors_.userfault.emplace(*this);
    return monitors_.userfault->failure().empty();
  }

  bool has_hooks() {
    return monitors_.hooks.start(has_userfault() ? HookMonitor::Patching::none
                                                 : HookMonitor::Patching::if_unhooked);
  }

  void require_hooks() {
    if (!has_hooks()) {
      throw Error(Status::unsupported, "{}; {}", monitors_.userfault->failure(),
                  monitors_.hooks.failure());
    }
  }

  // A child has neither the monitor's thread nor its watches, and another thread may have held the
  // mutex. So the old state is abandoned rather than destroyed.
  void restart_in_child() {
    if (monitors_.userfault) monitors_.userfault->close_in_child();
    std::construct_at(&monitors_, *this);
    add(kEverything);
  }

  Monitors monitors_{*this};
};

}  // namespace

UnmapLog& process_unmap_log() {
  auto& log = immortal<ProcessLog>();
  log.require_monitor();
  return log;
}

}  // namespace sharp::verbs
