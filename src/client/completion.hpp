#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string>

namespace sharp::client {

// The context of one operation, for clients whose threads share queues. Whichever thread reads the
// entry ends it here, and the operation's owner may free it as soon as it sees that.
class Completion {
 public:
  Completion() {}  // NOLINT(*-member-init): the provider's space needs no clearing.

  void* context() { return this; }
  bool is_done() const { return done_.load(std::memory_order_acquire); }

  // Once it is done.
  int error() const { return error_; }  // 0, or a positive FI_ code.
  const std::string& reason() const { return reason_; }
  std::size_t size() const { return size_; }

  void succeed(std::size_t size) {
    size_ = size;
    done_.store(true, std::memory_order_release);
  }
  void fail(int error, const char* reason) noexcept {
    error_ = error;
    try {
      reason_ = reason;
    } catch (const std::bad_alloc&) {
      reason_.clear();
    }
    succeed(0);
  }
  void reset() {
    error_ = 0;
    done_.store(false, std::memory_order_relaxed);
  }

 private:
  [[maybe_unused]] fi_context2 providers_space_;
  std::atomic<bool> done_ = false;
  int error_ = 0;
  std::size_t size_ = 0;
  std::string reason_;
};

using ErrorData = std::array<char, 2048>;

[[gnu::cold]] inline void deliver_failure(fid_cq& cq) {
  ErrorData data{};
  fi_cq_err_entry entry{};
  entry.err_data = data.data();
  entry.err_data_size = data.size();
  if (fi_cq_readerr(&cq, &entry, 0) <= 0) return;  // Another thread has taken it.
  static_cast<Completion*>(entry.op_context)
      ->fail(entry.err, entry.err_data_size > 0
                            ? fi_cq_strerror(&cq, entry.prov_errno, entry.err_data, nullptr, 0)
                            : fi_strerror(entry.err));
}

// Makes progress, and ends one operation if any has finished, and says so. The CQ has
// FI_CQ_FORMAT_CONTEXT or FI_CQ_FORMAT_MSG. A read that fails counts as empty: the operations are
// still in flight.
// NOLINTNEXTLINE(bugprone-exception-escape): where there is a CQ, libfabric cannot fail to load.
inline bool deliver_completion(fid_cq& cq) noexcept {
  fi_cq_msg_entry entry{};
  const ssize_t result = fi_cq_read(&cq, &entry, 1);
  if (result > 0) static_cast<Completion*>(entry.op_context)->succeed(entry.len);
  if (result == -FI_EAVAIL) deliver_failure(cq);
  return result > 0 || result == -FI_EAVAIL;
}

// The same for joins.
inline void deliver_event(fid_eq& eq) noexcept {
  std::uint32_t event = 0;
  fi_eq_entry entry{};
  const ssize_t result = fi_eq_read(&eq, &event, &entry, sizeof entry, 0);
  if (result > 0) static_cast<Completion*>(entry.context)->succeed(0);
  if (result != -FI_EAVAIL) return;
  ErrorData data{};
  fi_eq_err_entry failure{};
  failure.err_data = data.data();
  failure.err_data_size = data.size();
  if (fi_eq_readerr(&eq, &failure, 0) <= 0) return;
  static_cast<Completion*>(failure.context)
      ->fail(failure.err, fi_eq_strerror(&eq, failure.prov_errno, failure.err_data, nullptr, 0));
}

}  // namespace sharp::client
