#include "prov/errors.hpp"

#include <algorithm>
#include <new>

#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

// Returns the bytes written, the final null included.
std::size_t copy_truncated(std::string_view text, char* buffer, std::size_t size) {
  const std::size_t length = text.copy(buffer, size - 1);
  buffer[length] = '\0';
  return length + 1;
}

}  // namespace

void check_inner(int result, std::string_view call) {
  if (result < 0) refuse(-result, "the inner provider's {} failed: {}", call, fi_strerror(-result));
}

int fabric_code(Status status) {
  switch (status) {
    case Status::ok: return 0;
    case Status::no_message: return FI_ENOMSG;
    case Status::again: return FI_EAGAIN;
    case Status::io_error: return FI_EIO;
    case Status::no_memory: return FI_ENOMEM;
    case Status::invalid:
    case Status::mismatch: return FI_EINVAL;
    case Status::unreachable: return FI_EHOSTUNREACH;
    case Status::truncated: return FI_ETRUNC;
    case Status::canceled: return FI_ECANCELED;
    case Status::timed_out: return FI_ETIMEDOUT;
    case Status::exceeds_limit: return FI_EMSGSIZE;
    case Status::unsupported: return FI_EOPNOTSUPP;
  }
  return FI_EOTHER;
}

Status status_of_code(int code) {
  switch (code) {
    case FI_ECANCELED: return Status::canceled;
    case FI_ENOMSG: return Status::no_message;
    case FI_ETRUNC: return Status::truncated;
    case FI_ECONNREFUSED:
    case FI_ECONNRESET:
    case FI_EHOSTUNREACH:
    case FI_ENOTCONN: return Status::unreachable;
    default: return Status::io_error;
  }
}

int report_exception() noexcept {
  try {
    throw;
  } catch (const Declined& answer) {
    platform().inform(answer.what());
    return -answer.code();
  } catch (const Refusal& refusal) {
    platform().warn(refusal.what());
    return -refusal.code();
  } catch (const Error& error) {
    platform().warn(error.what());
    return -fabric_code(error.status());
  } catch (const std::bad_alloc&) {
    platform().warn(describe(Status::no_memory));
    return -FI_ENOMEM;
  } catch (const std::exception& other) {
    platform().warn(other.what());
    return -FI_EOTHER;
  }
}

void ErrorText::hand_over(std::string text, void*& data, std::size_t* size) {
  if (text.empty()) {
    data = nullptr;
    if (size != nullptr) *size = 0;
    return;
  }
  if (size != nullptr && *size > 0 && data != nullptr) {
    *size = copy_truncated(text, static_cast<char*>(data), std::min(*size, kMaxSize));
    return;
  }
  latest_ = std::move(text);
  latest_.resize(std::min(latest_.size(), kMaxSize - 1));
  data = latest_.data();
  if (size != nullptr) *size = latest_.size() + 1;
}

const char* ErrorText::explain(int prov_errno, const void* data, char* buffer, std::size_t size) {
  const char* text = data != nullptr ? static_cast<const char*>(data) : fi_strerror(prov_errno);
  if (buffer == nullptr || size == 0) return text;
  copy_truncated(text, buffer, size);
  return buffer;
}

}  // namespace sharp::prov
