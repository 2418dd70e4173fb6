#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>

#include "base/descriptor.hpp"
#include "base/non_movable.hpp"
#include "base/platform.hpp"

namespace sharp::aggregator {

// Deadlines.
inline constexpr Time kNever = Time::max();
inline constexpr Time kAtOnce = Time::min();

class Watcher {
 public:
  // It must destroy no Watcher, since more events of the same batch may follow.
  virtual void on_events(std::uint32_t events) = 0;

 protected:
  ~Watcher() = default;
};

// An edge-triggered epoll set, in which one thread sleeps, and from which any other may wake it.
class Poller : NonMovable {
 public:
  // These two throw Error. Closing a descriptor removes it.
  explicit Poller(Platform& platform);
  void add(int descriptor, Watcher* watcher);
  void remove(int descriptor);

  // Sleeps until there is an event, a wake() or the deadline, and calls the watchers.
  void dispatch(Time deadline);
  void wake();
  // When it last woke.
  Time now() const { return now_; }

 private:
  Platform* platform_;
  Descriptor epoll_;
  Descriptor wake_;
  Time now_;
  std::array<epoll_event, 256> events_{};
};

}  // namespace sharp::aggregator
