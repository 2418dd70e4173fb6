#include "prov/objects/eq.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "prov/abi.hpp"
#include "prov/endpoint/endpoint.hpp"
#include "prov/entry.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {

EventQueue::EventQueue(Fabric& fabric, const fi_eq_attr& attr, void* context)
    : Shared("EQ", "endpoints and AVs"), fabric_(fabric), wait_(attr.wait_obj, "fi_eq_open") {
  if ((attr.flags & ~(FI_WRITE | FI_AFFINITY)) != 0) {
    refuse(FI_EINVAL, "fi_eq_open: flags {:#x} are not supported", attr.flags);
  }

  set_table(ops, [](fi_ops_eq& t) {
    t.read = Method<&EventQueue::read>::call;
    t.sread = Method<&EventQueue::wait_and_read>::call;
    t.readerr = Method<&EventQueue::read_error>::call;
    t.write = Method<&EventQueue::write>::call;
    t.strerror = [](fid_eq*, auto... args) { return ErrorText::explain(args...); };
  });
  fid = {FI_CLASS_EQ, context, fid_ops<EventQueue>()};
  wait_.join_set(attr.wait_set, fid);
}

int EventQueue::control(int command, void* argument) {
  if (command != kDiscardEventsOf) return wait_.control(command, argument);
  const std::scoped_lock lock(events_mutex_);
  std::erase_if(events_, [&](const Event& event) {  // Both kinds of entry start with the fid.
    return event.type == FI_JOIN_COMPLETE && event.data.size() >= sizeof(void*) &&
           load<void*>(event.data.data()) == argument;
  });
  update_wait_fd();
  return 0;
}

void EventQueue::update_wait_fd() {
  if (wait_.fd() != nullptr) wait_.fd()->set_ready(!events_.empty());
}

int EventQueue::try_wait() {
  if (wait_.fd() == nullptr) refuse(FI_EINVAL, "fi_trywait: the EQ was not opened with FI_WAIT_FD");
  progress();
  const bool is_joining = [&] {
    const std::scoped_lock lock(endpoints_mutex_);
    return std::ranges::any_of(endpoints_, &Endpoint::is_joining);
  }();
  const std::scoped_lock lock(events_mutex_);
  if (!events_.empty()) return -FI_EAGAIN;
  return wait_.fd()->arm(is_joining ? SleepMode::timed : SleepMode::blocking);
}

void EventQueue::add(Endpoint& endpoint) {
  const std::scoped_lock lock(endpoints_mutex_);
  endpoints_.push_back(&endpoint);
}

void EventQueue::remove(Endpoint& endpoint) {
  const std::scoped_lock lock(endpoints_mutex_);
  std::erase(endpoints_, &endpoint);
}

Polled EventQueue::progress() {
  Polled polled;
  {
    const std::scoped_lock lock(endpoints_mutex_);
    for (Endpoint* endpoint : endpoints_) {
      if (!endpoint->is_joining()) continue;
      // Whoever holds the lock is making progress, or soon lets go.
      if (const std::unique_lock domain(endpoint->mutex(), std::try_to_lock); domain) {
        polled.add(endpoint->progress());
      }
    }
  }
  if (polled.should_yield) platform().yield();
  return polled;
}

ssize_t EventQueue::read(std::uint32_t* event, void* buffer, std::size_t size,
                         std::uint64_t flags) {
  progress();
  return take(event, buffer, size, flags);
}

ssize_t EventQueue::wait_and_read(std::uint32_t* event, void* buffer, std::size_t size, int timeout,
                                  std::uint64_t flags) {
  for (Wait wait(timeout);;) {
    const bool moved = progress().moved;
    const ssize_t result = take(event, buffer, size, flags);
    if (result != -FI_EAGAIN || !wait.go_on(moved)) return result;
  }
}

ssize_t EventQueue::take(std::uint32_t* event, void* buffer, std::size_t size,
                         std::uint64_t flags) {
  const std::scoped_lock lock(events_mutex_);
  if (events_.empty()) return -FI_EAGAIN;
  const Event& next = events_.front();
  if (next.error) return -FI_EAVAIL;

  const std::size_t length = buffer != nullptr ? next.data.size() : 0;
  if (size < length) {
    refuse(FI_ETOOSMALL, "fi_eq_read: the event needs {} bytes, not {}", length, size);
  }
  if (event != nullptr) *event = next.type;
  copy_bytes(buffer, Bytes(next.data).first(length));
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  update_wait_fd();
  return static_cast<ssize_t>(length);
}

ssize_t EventQueue::read_error(fi_eq_err_entry* entry, std::uint64_t flags) {
  require_argument(entry, "fi_eq_readerr", "buf");
  const std::scoped_lock lock(events_mutex_);
  if (events_.empty()) return -FI_EAGAIN;
  const Event& next = events_.front();
  if (!next.error) return -FI_EAGAIN;

  copy_bytes(entry, Bytes(next.data).first(offsetof(fi_eq_err_entry, err_data)));
  const bool has_size = fabric_->api_version >= abi::kErrDataSizeSince;
  error_text_.hand_over(*next.error, entry->err_data, has_size ? &entry->err_data_size : nullptr);
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  update_wait_fd();
  return sizeof *entry;
}

ssize_t EventQueue::write(std::uint32_t event, const void* buffer, std::size_t size,
                          std::uint64_t flags) {
  if (size > 0) require_argument(buffer, "fi_eq_write", "buf");
  const Bytes data(static_cast<const std::byte*>(buffer), size);
  Event entry{event, {data.begin(), data.end()}, std::nullopt};
  if ((flags & abi::kEventIsError) != 0 && size == sizeof(fi_eq_err_entry)) {
    const auto error = load<fi_eq_err_entry>(buffer);
    entry.error = ErrorText::explain(error.prov_errno, error.err_data, nullptr, 0);
  }
  const std::scoped_lock lock(events_mutex_);
  events_.push_back(std::move(entry));
  update_wait_fd();
  return static_cast<ssize_t>(size);
}

}  // namespace sharp::prov
