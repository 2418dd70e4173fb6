#pragma once

#include <cstdint>

#include "base/non_movable.hpp"
#include "nccl/address.hpp"

// The wire of the net half. Data is tagged, and the notes about it are not.
namespace sharp::nccl {

// Where the numbers of messages wrap round. That is many windows, and yet a tag needs only 46 bits.
inline constexpr std::uint32_t kMessageNumbers = 1U << 14;

constexpr std::uint64_t tag_of(std::uint32_t receiver, std::uint32_t message) {
  return std::uint64_t{receiver} * kMessageNumbers + message % kMessageNumbers;
}

struct Note {
  enum class Kind : std::uint32_t {
    hello,    // To a listener, from a sender at `address`.
    welcome,  // Its answer, from the new receiver.
    ask,      // The sender has reached its limit.
    grant,    // A higher one.
    goodbye,  // The sender has closed.
  };

  Kind kind = Kind::hello;
  std::uint32_t to = 0;
  std::uint32_t from = 0;
  std::uint32_t limit = 0;  // The number of the first message that may not be sent, or never will.
  Address address{};
};

// A listener, sender or receiver.
class Party : NonMovable {
 public:
  virtual ~Party() = default;
  virtual void on_note(const Note& note) = 0;
};

}  // namespace sharp::nccl
