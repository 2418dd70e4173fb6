#pragma once

#include <cstdint>

#include "base/non_movable.hpp"
#include "nccl/address.hpp"

// The wire format of the net plugin. Data travels in tagged messages, and control messages in
// untagged ones.
namespace sharp::nccl {

// Message numbers wrap here. It is many credit windows, and still fits a tag in 46 bits.
inline constexpr std::uint32_t kMessageNumbers = 1U << 14;

constexpr std::uint64_t tag_of(std::uint32_t receiver, std::uint32_t message) {
  return std::uint64_t{receiver} * kMessageNumbers + message % kMessageNumbers;
}

struct ControlMessage {
  enum class Kind : std::uint32_t {
    connect,         // To a listener, from the sender at `address`.
    accept,          // The reply, from the new receiver.
    credit_request,  // The sender has reached its limit.
    credit_grant,    // Raises the limit.
    disconnect,      // The sender has closed.
  };

  Kind kind = Kind::connect;
  std::uint32_t to = 0;
  std::uint32_t from = 0;
  std::uint32_t limit = 0;  // The number of the first message that may not be sent, or never will.
  Address address{};
};

// A listener, sender or receiver: whatever a control message is addressed to.
class ControlHandler : NonMovable {
 public:
  virtual ~ControlHandler() = default;
  virtual void on_control(const ControlMessage& control) = 0;
};

}  // namespace sharp::nccl
