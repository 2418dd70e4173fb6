#pragma once

#include <cstdint>

#include "base/backoff.hpp"
#include "lane/lane.hpp"

namespace sharp {

// Lets the fast path wait a little for a message, on behalf of a caller that would wait anyway.
class Waiter : NonMovable {
 public:
  virtual ~Waiter() = default;
  // Returns whether a message has arrived on the link, or its device has finished something. After
  // false, the fast path must return without touching its state or its group's, since another
  // thread may have taken the collective over.
  virtual bool wait(Link& link) = 0;
};

// Waits on the link's arrival flag, with the endpoint's lock released, or else polls its device.
template <class Lock>
class Spinner final : public Waiter {
 public:
  // `takeovers` is the engine's count: see Engine::enqueue_inline_call.
  Spinner(Lock& lock, Backoff& backoff, const std::uint64_t& takeovers)
      : lock_(&lock), backoff_(&backoff), takeovers_(&takeovers) {}

  [[gnu::flatten]] bool wait(Link& link) override {
    const ArrivalFlag flag = link.arrival_flag();
    if (flag.counter == nullptr) return poll_device(link);
    const std::uint64_t takeovers = *takeovers_;
    for (std::uint32_t turn = 0; turn < kMostYields; ++turn) {
      // On a crowded core, the rank that is waited for may need it.
      const bool yields = backoff_->is_crowded() && backoff_->should_yield();
      std::uint32_t budget = yields ? 1 : kSpinBudget;

      ++threads_;
      ++link.users;  // Keeps the flag mapped, even if another thread closes the group.
      lock_->unlock();
      if (yields) backoff_->yield();
      while (!flag.is_set() && --budget > 0) {
      }
      lock_->lock();
      --link.users;
      --threads_;

      if (*takeovers_ != takeovers) return false;
      if (budget > 0 || !yields) return budget > 0;
    }
    return false;
  }

  // Returns once no other thread is waiting here, so that the endpoint can be destroyed.
  void drain() {
    while (threads_ > 0) {
      lock_->unlock();
      backoff_->yield();
      lock_->lock();
    }
  }

 private:
  static constexpr std::uint32_t kSpinBudget = 4096;  // Polls: a microsecond or two.
  static constexpr std::uint32_t kMostYields = 16;
  static constexpr std::uint32_t kDevicePolls = 256;  // A few round trips of an RDMA network.

  // A poll needs the lock, so other threads get their turn between two.
  [[gnu::noinline]] bool poll_device(Link& link) {
    const std::uint64_t takeovers = *takeovers_;
    for (std::uint32_t budget = kDevicePolls; budget > 0; --budget) {
      const DevicePoll found = link.poll_device();
      if (found == DevicePoll::moved) return true;
      if (found == DevicePoll::not_enough || backoff_->is_crowded()) return false;
      ++threads_;
      lock_->unlock();
      lock_->lock();
      --threads_;
      if (*takeovers_ != takeovers) return false;
    }
    return false;
  }

  Lock* lock_;
  Backoff* backoff_;
  const std::uint64_t* takeovers_;
  std::uint32_t threads_ = 0;
};

}  // namespace sharp
