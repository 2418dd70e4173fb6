#include "prov/wait/wait_set.hpp"

#include <poll.h>

#include <chrono>

#include "prov/entry.hpp"
#include "prov/objects/cntr.hpp"
#include "prov/objects/cq.hpp"
#include "prov/objects/eq.hpp"

namespace sharp::prov {

WaitSet::WaitSet(Fabric& fabric, const fi_wait_attr& attr)
    : Shared("wait set", "CQs, counters and EQs"),
      fabric_(fabric),
      own_(FI_WAIT_FD, "fi_wait_open") {
  if (attr.wait_obj != FI_WAIT_FD && attr.wait_obj != FI_WAIT_UNSPEC) {
    throw Declined(FI_ENOSYS, "fi_wait_open: the wait object must be FI_WAIT_UNSPEC or FI_WAIT_FD");
  }
  static constinit fi_ops_wait table{sizeof table, Method<&WaitSet::wait>::call};
  fid = {FI_CLASS_WAIT, nullptr, fid_ops<WaitSet>()};
  ops = &table;
}

void WaitSet::add(::fid& member, const WaitFd& fd) {
  const std::scoped_lock lock(mutex_);
  own_.fd()->add(fd.get());
  members_.push_back(&member);
}

void WaitSet::remove(::fid& member, const WaitFd& fd) noexcept {
  const std::scoped_lock lock(mutex_);
  own_.fd()->remove(fd.get());
  std::erase(members_, &member);
}

int WaitSet::try_wait() {
  const std::scoped_lock lock(mutex_);
  for (::fid* member : members_) {
    if (const int result = try_wait_on(member); result != 0) return result;
  }
  return 0;
}

int WaitSet::wait(int timeout) {
  using namespace std::chrono;
  const auto deadline = steady_clock::now() + milliseconds(timeout);
  pollfd descriptor{own_.fd()->get(), POLLIN, 0};
  while (try_wait() == 0) {
    const auto left = static_cast<int>(ceil<milliseconds>(deadline - steady_clock::now()).count());
    if (timeout >= 0 && left <= 0) return -FI_ETIMEDOUT;
    ::poll(&descriptor, 1, timeout < 0 ? -1 : left);
  }
  return 0;
}

int try_wait_on(fid* object) {
  if (is_a<CompletionQueue>(object)) return object_of<CompletionQueue>(object).try_wait();
  if (is_a<Counter>(object)) return object_of<Counter>(object).try_wait();
  if (is_a<EventQueue>(object)) return object_of<EventQueue>(object).try_wait();
  if (is_a<WaitSet>(object)) return object_of<WaitSet>(object).try_wait();
  refuse(FI_EINVAL, "fi_trywait: it takes CQs, counters, EQs and wait sets of this provider");
}

}  // namespace sharp::prov
