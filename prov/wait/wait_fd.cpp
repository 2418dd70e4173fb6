#include "prov/wait/wait_fd.hpp"

#include <rdma/fi_errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <cerrno>
#include <utility>

#include "base/platform.hpp"

namespace sharp::prov {
namespace {

constexpr long kTickNanoseconds = 200'000;

Descriptor checked(int fd) {
  if (fd < 0) throw system_error("cannot make a wait object", errno);
  return Descriptor(fd);
}

void drain(const Descriptor& counter) {
  eventfd_t count = 0;
  ::eventfd_read(counter.get(), &count);  // A timer reads the same way. Neither blocks.
}

}  // namespace

WaitFd::WaitFd()
    : epoll_(checked(::epoll_create1(EPOLL_CLOEXEC))),
      flag_(checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))),
      timer_(checked(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK))) {
  add(flag_.get());
  add(timer_.get());
}

void WaitFd::add(int fd) {
  epoll_event event{.events = EPOLLIN, .data = {}};
  if (fd >= 0 && ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0 && errno != EEXIST) {
    throw system_error("cannot wait on the inner provider", errno);
  }
}

void WaitFd::remove(int fd) noexcept {
  if (fd >= 0) ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void WaitFd::set_ready(bool is_ready) noexcept {
  if (std::exchange(is_ready_, is_ready) == is_ready) return;
  if (is_ready) {
    ::eventfd_write(flag_.get(), 1);
  } else {
    drain(flag_);
  }
}

void WaitFd::interrupt() noexcept {
  const itimerspec at_once{{}, {0, 1}};
  ::timerfd_settime(timer_.get(), 0, &at_once, nullptr);
}

void WaitFd::set_ticking(bool is_ticking) noexcept {
  if (std::exchange(is_ticking_, is_ticking) == is_ticking) return;
  const timespec period{0, is_ticking ? kTickNanoseconds : 0};
  const itimerspec setting{period, period};
  ::timerfd_settime(timer_.get(), 0, &setting, nullptr);
}

int WaitFd::arm(SleepMode mode) noexcept {
  if (mode == SleepMode::none) return -FI_EAGAIN;
  set_ready(false);
  if (is_ticking_) drain(timer_);
  set_ticking(mode == SleepMode::timed);
  return 0;
}

}  // namespace sharp::prov
