#include "mpi/progress_hook.hpp"

#include <atomic>
#include <cstddef>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "base/immortal.hpp"
#include "mpi/interposer.hpp"

namespace sharp::mpi {
namespace {

// The hook may run in several threads at once, and within itself. So it never takes a lock that it
// would wait for: one that finds another at work returns.
class PendingCalls {
 public:
  constexpr PendingCalls() = default;

  bool empty() const { return count_.load(std::memory_order_relaxed) == 0; }

  // Returns whether it is the only one.
  bool add(PendingCall& call) {
    const bool is_first = count_.fetch_add(1) == 0;
    call.next = added_.load(std::memory_order_relaxed);
    while (!added_.compare_exchange_weak(call.next, &call)) {
    }
    return is_first;
  }

  // Returns how many it has completed.
  int advance() noexcept {
    if (is_busy_.test_and_set(std::memory_order_acquire)) return 0;
    int completed = 0;
    // A program that ends MPI with requests pending is wrong, but must not hang or crash for it.
    if (auto& interposer = Interposer::existing(); interposer.has_finished()) {
      watched_ = added_ = nullptr;
      count_ = 0;
    } else if (interposer.endpoint().poll_in_hook()) {
      completed = complete_those_done();
    }
    is_busy_.clear(std::memory_order_release);
    return completed;
  }

 private:
  int complete_those_done() {
    int completed = 0;
    for (PendingCall** at = &watched_;;) {
      if (*at == nullptr) {
        if (added_.load(std::memory_order_relaxed) == nullptr) return completed;
        *at = added_.exchange(nullptr);
      }
      PendingCall& call = **at;
      if (!call.completion.is_done()) {
        at = &call.next;
        continue;
      }
      *at = call.next;
      --count_;
      ++completed;
      call.complete();
    }
  }

  std::atomic<std::size_t> count_ = 0;
  std::atomic<PendingCall*> added_ = nullptr;
  std::atomic_flag is_busy_;
  PendingCall* watched_ = nullptr;  // It belongs to the thread that has set is_busy_.
};

constinit PendingCalls pending_calls;  // NOLINT(*-non-const-global-variables)

struct Released {
  std::mutex mutex;
  std::vector<std::shared_ptr<const void>> objects;
  std::atomic<bool> has_any = false;
};

// Neither function is in the headers of every release that has this ABI.
#ifdef OPEN_MPI
constexpr bool kHookHoldsLock = false;
using Install = int (*)(int (*hook)());
constexpr const char* kInstall = "opal_progress_register";

// It stays installed, and installing it again does nothing.
int install_hook(Install install) {
  return install([] { return pending_calls.empty() ? 0 : pending_calls.advance(); });
}
#else
constexpr bool kHookHoldsLock = true;
using Install = int (*)(int (*hook)(void* task), void* state, int stream);
constexpr const char* kInstall = "PMPIX_Async_start";

// MPICH removes a hook that returns MPIX_ASYNC_DONE, and MPI_Finalize waits for that. A call that
// is added after a hook has seen none installs a new one.
int install_hook(Install install) {
  const auto hook = [](void* /*task*/) {
    constexpr int kDone = 1;
    pending_calls.advance();
    return pending_calls.empty() ? kDone : 0;
  };
  constexpr int kNullStream = 0x3c000000;
  return install(hook, nullptr, kNullStream);
}
#endif

Install find_install() {
  static const auto install = reinterpret_cast<Install>(find_function(kInstall));
  return install;
}

}  // namespace

bool has_progress_hook() {
#if SHARP_MPI_HAS_STANDARD_ABI
  return false;  // A library that is loaded beneath this ABI has handles of its own.
#else
  return find_install() != nullptr;
#endif
}

void complete_in_hook(PendingCall& call) noexcept {
  if (pending_calls.add(call) && install_hook(find_install()) != 0) {
    say("MPI has refused a progress hook, so a non-blocking collective may never complete");
  }
}

void release_from_hook(std::shared_ptr<const void> object) noexcept {
  if (!kHookHoldsLock || !object || !Interposer::existing().endpoint().has_threads()) return;
  auto& released = immortal<Released>();
  const std::scoped_lock lock(released.mutex);
  try {
    released.objects.push_back(std::move(object));
    released.has_any = true;
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): it is released now instead.
  }
}

void finish_releases() noexcept {
  if (!kHookHoldsLock) return;
  auto& released = immortal<Released>();
  if (!released.has_any) return;
  std::vector<std::shared_ptr<const void>> objects;
  const std::scoped_lock lock(released.mutex);
  objects.swap(released.objects);
  released.has_any = false;
}

}  // namespace sharp::mpi
