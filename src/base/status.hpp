#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <utility>

namespace sharp {

// The values are those of UCX's ucs_status_t, so that records of transfers read the same in both.
enum class Status : std::int8_t {
  ok = 0,
  no_message = -1,
  again = -2,  // Pushed back. Nothing happened, and the same call may be made later.
  io_error = -3,
  no_memory = -4,
  invalid = -5,
  unreachable = -6,
  truncated = -9,
  canceled = -16,
  timed_out = -20,
  exceeds_limit = -21,
  unsupported = -22,
  mismatch = -23,  // Members of a group disagree.
};

constexpr const char* describe(Status status) {
  switch (status) {
    case Status::ok: return "success";
    case Status::no_message: return "no message";
    case Status::again: return "no room for now";
    case Status::io_error: return "transfer failed";
    case Status::no_memory: return "out of memory";
    case Status::invalid: return "invalid argument";
    case Status::unreachable: return "member unreachable";
    case Status::truncated: return "message truncated";
    case Status::canceled: return "canceled";
    case Status::timed_out: return "timed out";
    case Status::exceeds_limit: return "limit exceeded";
    case Status::unsupported: return "not supported";
    case Status::mismatch: return "members disagree";
  }
  return "unknown status";
}

// For a number from the wire, which should be that of a failure.
constexpr Status as_failure(std::int64_t number) {
  for (const Status known :
       {Status::no_memory, Status::invalid, Status::unreachable, Status::canceled,
        Status::timed_out, Status::exceeds_limit, Status::unsupported, Status::mismatch}) {
    if (number == static_cast<std::int64_t>(known)) return known;
  }
  return Status::io_error;
}

// A failure, with the sentence that the user will read. Fast paths return a bare Status instead.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  Error(Status status, fmt::format_string<Args...> text, Args&&... args)
      : std::runtime_error(fmt::format(text, std::forward<Args>(args)...)), status_(status) {}

  Status status() const { return status_; }

 private:
  Status status_;
};

}  // namespace sharp
