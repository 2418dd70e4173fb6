#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>
#include <sharp/ext.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include "base/non_movable.hpp"

namespace sharp::client {

// An operation or a join that the provider has ended with an error.
struct Error : std::runtime_error {
  Error(int error, const std::string& reason) : std::runtime_error(reason), code(error) {}

  int code;  // A positive FI_ code.
};

// The context of one operation. Threads may share a queue: whichever one reads the operation's
// entry records the result here, and the owner may free this as soon as is_done() is true.
class Completion : NonMovable {
 public:
  Completion() {}  // NOLINT(*-member-init): the provider's space needs no clearing.
  [[gnu::always_inline]] ~Completion() {
    if (reason_ != nullptr) [[unlikely]] {
      delete reason_;
    }
  }

  void* context() { return this; }
  bool is_done() const { return done_.load(std::memory_order_acquire); }

  // These are valid once it is done.
  int error() const { return error_; }  // 0, or a positive FI_ code.
  const char* reason() const { return reason_ != nullptr ? reason_->c_str() : ""; }
  std::size_t size() const { return size_; }
  void throw_if_failed() const {
    if (error_ != 0) throw Error(error_, reason());
  }

  void succeed(std::size_t size) {
    size_ = size;
    done_.store(true, std::memory_order_release);
  }
  void fail(int error, const char* reason) noexcept {
    error_ = error;
    try {
      delete std::exchange(reason_, nullptr);
      reason_ = new std::string(reason);
    } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): the code tells enough.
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
  // Owned. A string or a unique_ptr would cost every short collective a call of its destructor.
  std::string* reason_ = nullptr;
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

// Passes on what a read of one entry has returned.
inline ssize_t deliver_entry(fid_cq& cq, ssize_t result, const fi_cq_msg_entry& entry) noexcept {
  if (result > 0) static_cast<Completion*>(entry.op_context)->succeed(entry.len);
  if (result != -FI_EAVAIL) return result == -FI_EAGAIN ? 0 : result;
  deliver_failure(cq);
  return 1;
}

// Makes progress, and delivers at most one entry to its Completion. Returns how many it delivered,
// or a negative FI_ code if the read fails, which leaves the operations in flight. The CQ's format
// must be FI_CQ_FORMAT_CONTEXT or FI_CQ_FORMAT_MSG.
inline ssize_t deliver_completion(fid_cq& cq) noexcept {
  fi_cq_msg_entry entry{};
  return deliver_entry(cq, fi_cq_read(&cq, &entry, 1), entry);
}

// The same on sharp, but it never yields, and returns -FI_EBUSY if the domain is in use.
inline ssize_t try_to_deliver_completion(fid_cq& cq) noexcept {
  fi_cq_msg_entry entry{};
  return deliver_entry(cq, fi_control(&cq.fid, SHARP_CQ_TRY_READ, &entry), entry);
}

}  // namespace sharp::client
