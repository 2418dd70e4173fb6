#pragma once

#include <atomic>
#include <source_location>
#include <stdexcept>
#include <string>

#include "client/completion.hpp"
#include "nccl/abi.hpp"

namespace sharp::nccl {

struct Failure : std::runtime_error {
  Failure(Result code, const std::string& text) : std::runtime_error(text), result(code) {}

  Result result;
};

inline void require(bool holds, const char* complaint) {
  if (!holds) throw Failure(Result::invalid_argument, complaint);
}

// Of an operation that has ended with an error.
inline Failure failure_of(const client::Completion& completion) {
  const int error = completion.error();
  if (error == FI_EINVAL || error == FI_ETRUNC) {
    return {Result::invalid_argument, completion.reason()};
  }
  return {error == FI_ENOMEM ? Result::system_error : Result::remote_error, completion.reason()};
}

inline std::atomic<Logger>& logger() {
  static constinit std::atomic<Logger> function = nullptr;
  return function;
}

inline void log(LogLevel level, const char* text,
                std::source_location where = std::source_location::current()) {
  if (const Logger write = logger()) {
    write(level, kInitAndNetSubsystems, where.file_name(), static_cast<int>(where.line()),
          "NET/sharp: %s", text);
  }
}

// Surrounds each call from NCCL.
template <class Call>
Result guarded(Call call) noexcept {
  try {
    call();
    return Result::success;
  } catch (const std::exception& error) {
    log(LogLevel::warn, error.what());
    const auto* failure = dynamic_cast<const Failure*>(&error);
    return failure != nullptr ? failure->result : Result::system_error;
  }
}

}  // namespace sharp::nccl
