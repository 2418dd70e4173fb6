#include "tools/aggregator/poller.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <span>

#include "aggregation/connection.hpp"

namespace sharp::aggregator {

Poller::Poller(Platform& platform)
    : platform_(&platform),
      epoll_(::epoll_create1(EPOLL_CLOEXEC)),
      wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      now_(platform.now()) {
  if (!epoll_ || !wake_) throw system_error("cannot make an epoll set", errno);
  add(wake_.get(), nullptr);  // Each write is an edge, so the counter is never read.
}

void Poller::add(int descriptor, Watcher* watcher) {
  epoll_event event{aggregation::kSocketEvents, {watcher}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    throw system_error("cannot watch a socket", errno);
  }
}

void Poller::remove(int descriptor) {
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

void Poller::dispatch(Time deadline) {
  int timeout = deadline == kNever ? -1 : 0;
  if (deadline != kNever && deadline > now_) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now_).count();
    timeout = static_cast<int>(std::min<std::int64_t>(left, INT_MAX));
  }
  const int count =
      ::epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()), timeout);
  if (count < 0 && errno != EINTR) throw system_error("epoll_wait", errno);
  now_ = platform_->now();
  for (const epoll_event& event :
       std::span(events_).first(static_cast<std::size_t>(std::max(count, 0)))) {
    if (auto* watcher = static_cast<Watcher*>(event.data.ptr)) watcher->on_events(event.events);
  }
}

void Poller::wake() {
  ::eventfd_write(wake_.get(), 1);
}

}  // namespace sharp::aggregator
