#pragma once

#include <fmt/core.h>
#include <rdma/fi_errno.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.hpp"

namespace sharp::prov {

// Bad input, or a failure of the inner provider. The call returns -code and logs a warning.
class Refusal : public std::runtime_error {
 public:
  template <class... Args>
  Refusal(int code, fmt::format_string<Args...> text, Args&&... args)
      : std::runtime_error(fmt::format(text, std::forward<Args>(args)...)), code_(code) {}

  int code() const { return code_; }

 private:
  int code_;
};

// A valid request for something that sharp does not offer. It is logged at the info level only.
class Declined : public Refusal {
 public:
  using Refusal::Refusal;
};

// It takes its arguments by value, so that its callers need not keep them in memory.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(int code, fmt::format_string<Args...> text,
                                                   Args... args) {
  throw Refusal(code, text, std::move(args)...);
}

// Throws if a call on the inner provider has failed.
void check_inner(int result, std::string_view call);

// A positive FI_ code.
int fabric_code(Status status);
// What a transfer has ended with, from the positive code of its error entry.
Status status_of_code(int code);

// Logs the exception being handled, and returns the negative FI_ code for it.
int report_exception() noexcept;

// The err_data of this provider's queues is an error message.
class ErrorText {
 public:
  static constexpr std::size_t kMaxSize = 512;

  // Gives `text` to the reader of an error entry: in the reader's buffer if it has brought one,
  // and otherwise in this object, until the next call. `size` is null for callers before API 1.5.
  void hand_over(std::string text, void*& data, std::size_t* size);

  // fi_cq_strerror and fi_eq_strerror.
  static const char* explain(int prov_errno, const void* data, char* buffer, std::size_t size);

 private:
  std::string latest_;
};

}  // namespace sharp::prov
