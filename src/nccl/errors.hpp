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

inline void require(bool holds, const char* message) {
  if (!holds) throw Failure(Result::invalid_argument, message);
}

inline Result result_of(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) return failure->result;
  const auto* failed = dynamic_cast<const client::Error*>(&error);
  if (failed == nullptr || failed->code == FI_ENOMEM) return Result::system_error;
  const bool is_invalid = failed->code == FI_EINVAL || failed->code == FI_ETRUNC;
  return is_invalid ? Result::invalid_argument : Result::remote_error;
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

// Wraps each call from NCCL, and turns an exception into a warning and a result.
template <class Call>
Result guarded(Call call) noexcept {
  try {
    call();
    return Result::success;
  } catch (const std::exception& error) {
    log(LogLevel::warn, error.what());
    return result_of(error);
  }
}

}  // namespace sharp::nccl
