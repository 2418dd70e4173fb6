#include "prov/objects/cntr.hpp"

#include <algorithm>

#include "prov/entry.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {

Counter::Counter(Domain& domain, const fi_cntr_attr& attr, void* context)
    : Shared("counter", "endpoints and memory regions"),
      domain_(domain),
      wait_(attr.wait_obj, "fi_cntr_open") {
  if (attr.events != FI_CNTR_EVENTS_COMP) {
    throw Declined(FI_ENOSYS, "fi_cntr_open: only completions can be counted");
  }
  if (attr.flags != 0) refuse(FI_EINVAL, "fi_cntr_open: flags must be 0");

  set_table(ops, [](fi_ops_cntr& t) {
    t.read = Method<&Counter::read>::call;
    t.readerr = Method<&Counter::read_errors>::call;
    t.add = Method<&Counter::add<&Counts::successes>>::call;
    t.adderr = Method<&Counter::add<&Counts::failures>>::call;
    t.set = Method<&Counter::set<&Counts::successes>>::call;
    t.seterr = Method<&Counter::set<&Counts::failures>>::call;
    t.wait = Method<&Counter::wait>::call;
  });
  fid = {FI_CLASS_CNTR, context, fid_ops<Counter>()};
  wait_.join_set(attr.wait_set, fid);
}

int Counter::close() {
  require_unused();
  wait_.leave_set();
  const std::shared_ptr<DomainLock> mutex = domain_->lock();
  const std::scoped_lock lock(*mutex);
  delete this;
  return 0;
}

void Counter::change(std::uint64_t& count, std::uint64_t by) {
  count += by;
  if (wait_.fd() != nullptr) wait_.fd()->set_ready(true);
}

fid_cntr& Counter::inner() {
  if (!inner_) {
    fi_cntr_attr attr{};
    attr.wait_obj = FI_WAIT_NONE;
    inner_ = open_inner<fid_cntr>("fi_cntr_open", fi_cntr_open, &domain_->inner(), &attr);
  }
  return *inner_;
}

Counter::Counts Counter::total() const {
  if (!inner_) return own_;
  return {own_.successes + fi_cntr_read(inner_.get()),
          own_.failures + fi_cntr_readerr(inner_.get())};
}

// It has no way to report a failure to poll, which the CQ or the log will show.
Counter::Counts Counter::poll(Polled& polled) {
  const std::scoped_lock lock(*domain_->lock());
  guarded([&] {
    polled = endpoints_.progress();
    return 0;
  });
  return last_seen_ = total();
}

bool Counter::has_changed() {
  const Counts counts = poll();
  return std::exchange(last_polled_, counts) != counts;
}

int Counter::try_wait() {
  if (wait_.fd() == nullptr) {
    refuse(FI_EINVAL, "fi_trywait: the counter was not opened with FI_WAIT_FD");
  }
  const std::scoped_lock lock(*domain_->lock());
  // No descriptor shows a change of the inner counter, so it has to be polled.
  const SleepMode mode =
      std::max(endpoints_.prepare_to_sleep(), inner_ ? SleepMode::timed : SleepMode::blocking);
  const Counts counts = total();
  return wait_.fd()->arm(std::exchange(last_seen_, counts) == counts ? mode : SleepMode::none);
}

Counter::Counts Counter::poll() {
  Polled polled;
  const Counts counts = poll(polled);
  if (polled.should_yield) platform().yield();
  return counts;
}

template <auto Count>
int Counter::add(std::uint64_t value) {
  const std::scoped_lock lock(*domain_->lock());
  change(own_.*Count, value);
  return 0;
}

template <auto Count>
int Counter::set(std::uint64_t value) {
  const std::scoped_lock lock(*domain_->lock());
  change(own_.*Count, value - total().*Count);
  return 0;
}

int Counter::wait(std::uint64_t threshold, int timeout) {
  if (wait_.kind() == FI_WAIT_NONE) {
    refuse(FI_EINVAL, "fi_cntr_wait: the counter was opened with FI_WAIT_NONE");
  }
  const std::uint64_t failures = [&] {
    const std::scoped_lock lock(*domain_->lock());
    return total().failures;
  }();
  for (Wait pace(timeout);;) {
    Polled polled;
    const Counts counts = poll(polled);
    if (counts.successes >= threshold) return 0;
    if (counts.failures != failures) return -FI_EAVAIL;
    if (polled.should_yield) platform().yield();
    if (!pace.go_on(polled.moved)) return -FI_ETIMEDOUT;
  }
}

}  // namespace sharp::prov
