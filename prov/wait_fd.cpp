#include "prov/wait_fd.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <utility>

#include "base/platform.hpp"
#include "prov/entry.hpp"
#include "prov/wait_set.hpp"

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

int WaitFd::settle(Rest rest) noexcept {
  if (rest == Rest::none) return -FI_EAGAIN;
  set_ready(false);
  if (is_ticking_) drain(timer_);
  set_ticking(rest == Rest::light);
  return 0;
}

WaitObject::WaitObject(fi_wait_obj kind, const char* call) : kind_(kind) {
  if (kind == FI_WAIT_FD || kind == FI_WAIT_SET) {
    fd_ = std::make_unique<WaitFd>();
  } else if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && kind != FI_WAIT_YIELD) {
    throw Declined(FI_ENOSYS, "{}: a mutex, or a list of descriptors, cannot be the wait object",
                   call);
  }
}

WaitObject::~WaitObject() = default;

void WaitObject::join_set(fid_wait* set, fid& owner) {
  if (kind_ != FI_WAIT_SET) return;
  if (set == nullptr || !is_a<WaitSet>(&set->fid)) {
    refuse(FI_EINVAL, "FI_WAIT_SET needs a wait set of this provider");
  }
  owner_ = &owner;
  set_.emplace(object_of<WaitSet>(set))->add(owner, *fd_);
}

void WaitObject::leave_set() noexcept {
  if (set_) (*set_)->remove(*owner_, *fd_);
}

int WaitObject::control(int command, void* argument) const {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  require_argument(argument, "fi_control", "arg");
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = kind_;
  } else if (fd_) {
    *static_cast<int*>(argument) = fd_->get();
  } else {
    return -FI_ENODATA;
  }
  return 0;
}

}  // namespace sharp::prov
