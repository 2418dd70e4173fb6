#include "prov/objects/cq.hpp"

#include <sharp/ext.h>

#include <cstring>

#include "base/raised_flag.hpp"
#include "prov/entry.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

std::size_t entry_size(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_UNSPEC:
    case FI_CQ_FORMAT_CONTEXT: return sizeof(fi_cq_entry);
    case FI_CQ_FORMAT_MSG: return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA: return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED: return sizeof(fi_cq_tagged_entry);
    default: refuse(FI_EINVAL, "fi_cq_open: the format is not one of libfabric's four");
  }
}

// Enough not to grow in most programs, yet small enough to stay in cache as the queue goes round.
constexpr std::size_t kInitialEntries = 256;

}  // namespace

CompletionQueue::CompletionQueue(Domain& domain, const fi_cq_attr& attr, void* context)
    : Shared("CQ", "endpoints"),
      domain_(domain),
      lock_(domain.lock().get()),
      entry_size_(entry_size(attr.format)),
      entries_(kInitialEntries),
      wait_(attr.wait_obj, "fi_cq_open") {
  if ((attr.flags & ~FI_AFFINITY) != 0) {
    refuse(FI_EINVAL, "fi_cq_open: flags {:#x} are not supported", attr.flags);
  }

  set_table(ops, [](fi_ops_cq& t) {
    t.read = Method<&CompletionQueue::read>::call;
    t.readfrom = Method<&CompletionQueue::read_from>::call;
    t.sread = Method<&CompletionQueue::wait_and_read>::call;
    t.sreadfrom = Method<&CompletionQueue::wait_and_read_from>::call;
    t.readerr = Method<&CompletionQueue::read_error>::call;
    t.signal = Method<&CompletionQueue::signal>::call;
    t.strerror = [](fid_cq*, auto... args) { return ErrorText::explain(args...); };
  });
  fid = {FI_CLASS_CQ, context, fid_ops<CompletionQueue>()};

  set_table(peer_.owner_ops, [](fi_ops_cq_owner& t) {
    t.write = [](fid_peer_cq* peer, void* op_context, std::uint64_t flags, std::size_t size,
                 void* buffer, std::uint64_t data, std::uint64_t tag, fi_addr_t source) {
      return guarded([&]() -> ssize_t {
        static_cast<Peer*>(peer)->queue->write({op_context, flags, size, buffer, data, tag},
                                               source);
        return 0;
      });
    };
    t.writeerr = [](fid_peer_cq* peer, const fi_cq_err_entry* entry) {
      return guarded([&]() -> ssize_t {
        static_cast<Peer*>(peer)->queue->write_error(
            *entry, ErrorText::explain(entry->prov_errno, entry->err_data, nullptr, 0));
        return 0;
      });
    };
  });
  peer_.fid.fclass = FI_CLASS_PEER_CQ;
  peer_.queue = this;
  wait_.join_set(attr.wait_set, fid);
}

void CompletionQueue::write_error(const fi_cq_err_entry& entry, std::string text) {
  entries_.reserve_one();  // So that both get it, or neither.
  errors_.push_back({entry, std::move(text)});
  entries_.push({{}, FI_ADDR_NOTAVAIL, true});
  announce();
}

ssize_t CompletionQueue::read_from(void* buffer, std::size_t count, fi_addr_t* sources) {
  Polled polled;
  return poll(buffer, count, sources, polled);
}

ssize_t CompletionQueue::poll(void* buffer, std::size_t count, fi_addr_t* sources, Polled& polled) {
  if (count > 0) require_argument(buffer, "fi_cq_read", "buf");
  std::unique_lock lock(*lock_);
  const ssize_t result = advance_and_take(buffer, count, sources, polled);
  lock.unlock();
  if (result == -FI_EAGAIN && polled.should_yield) platform().yield();
  return result;
}

ssize_t CompletionQueue::advance_and_take(void* buffer, std::size_t count, fi_addr_t* sources,
                                          Polled& polled) {
  if (entries_.empty() || count == 0) {
    const RaisedFlag reading(is_being_read_);
    polled = endpoints_.progress();
  }
  const ssize_t result = entries_.empty() ? -FI_EAGAIN : take(buffer, count, sources);
  if (wait_.fd() != nullptr) [[unlikely]] {
    update_wait_fd();
  }
  return result;
}

int CompletionQueue::control(int command, void* argument) {
  if (command != SHARP_CQ_TRY_READ) return wait_.control(command, argument);
  require_argument(argument, "fi_control", "arg");
  const std::unique_lock lock(*lock_, std::try_to_lock);
  if (!lock || is_being_read_) return -FI_EBUSY;
  Polled polled;
  return static_cast<int>(advance_and_take(argument, 1, nullptr, polled));
}

// For programs that sleep once a read has found nothing, without asking fi_trywait.
void CompletionQueue::update_wait_fd() {
  wait_.fd()->set_ready(!entries_.empty());
  wait_.fd()->set_ticking(endpoints_.needs_polling());
}

int CompletionQueue::try_wait() {
  if (wait_.fd() == nullptr) refuse(FI_EINVAL, "fi_trywait: the CQ was not opened with FI_WAIT_FD");
  const std::scoped_lock lock(*lock_);
  const SleepMode mode = entries_.empty() ? endpoints_.prepare_to_sleep() : SleepMode::none;
  return wait_.fd()->arm(entries_.empty() ? mode : SleepMode::none);
}

ssize_t CompletionQueue::take(void* buffer, std::size_t count, fi_addr_t* sources) {
  if (entries_.front().failed) return -FI_EAVAIL;
  std::size_t taken = 0;
  for (; taken < count && !entries_.empty() && !entries_.front().failed; ++taken, entries_.pop()) {
    const Entry& entry = entries_.front();
    std::byte* to = static_cast<std::byte*>(buffer) + taken * entry_size_;
    if (entry_size_ == sizeof(fi_cq_entry)) {
      std::memcpy(to, &entry.tagged, sizeof(fi_cq_entry));  // One move, where the other is a call.
    } else {
      std::memcpy(to, &entry.tagged, entry_size_);
    }
    if (sources != nullptr) sources[taken] = entry.source;
  }
  return static_cast<ssize_t>(taken);
}

ssize_t CompletionQueue::wait_and_read(void* buffer, std::size_t count, const void* condition,
                                       int timeout) {
  return wait_and_read_from(buffer, count, nullptr, condition, timeout);
}

// A threshold is only a hint, says fi_cq(3).
ssize_t CompletionQueue::wait_and_read_from(void* buffer, std::size_t count, fi_addr_t* sources,
                                            const void* /*condition*/, int timeout) {
  for (Wait wait(timeout);;) {
    Polled polled;
    const ssize_t result = poll(buffer, count, sources, polled);
    if (result != -FI_EAGAIN || signaled_.exchange(false) || !wait.go_on(polled.moved)) {
      return result;
    }
  }
}

int CompletionQueue::signal() {
  signaled_ = true;
  if (wait_.fd() != nullptr) {
    const std::scoped_lock lock(*lock_);
    wait_.fd()->set_ready(true);
  }
  return 0;
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry* entry, std::uint64_t /*flags*/) {
  require_argument(entry, "fi_cq_readerr", "buf");
  const std::scoped_lock lock(*lock_);
  if (entries_.empty() || !entries_.front().failed) return -FI_EAGAIN;

  // The caller's structure is as long as its API version says, whatever our headers say.
  const std::uint32_t version = domain_->fabric().api_version;
  Failure& failure = errors_.front();
  copy_bytes(entry, bytes_of(failure.entry).first(offsetof(fi_cq_err_entry, err_data)));
  error_text_.hand_over(std::move(failure.text), entry->err_data,
                        version >= abi::kErrDataSizeSince ? &entry->err_data_size : nullptr);
  if (version >= abi::kErrSourceSince) {
    copy_bytes(reinterpret_cast<std::byte*>(entry) + abi::kErrSourceOffset,
               bytes_of(entries_.front().source));
  }
  errors_.pop_front();
  entries_.pop();
  return 1;
}

}  // namespace sharp::prov
