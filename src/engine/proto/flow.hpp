#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/proto/envelope.hpp"

namespace sharp {

// The message numbers and credits of one flow between this rank and another. A sender may be
// kWindow data messages ahead of their receiver. Every message returns the credits that are owed.
struct Flow {
  // Whether a message that has arrived is new, and within its sender's window. Dropping all others
  // is what bounds the unexpected messages.
  bool expects(const Envelope& envelope) const {
    if (envelope.kind() == MessageKind::credit) {
      // In place of a signature it has the number of messages consumed, so it cannot count twice.
      const int credited = sent - (kWindow - credits);
      return envelope.credits() > 0 &&
             envelope.signature == static_cast<std::uint16_t>(credited + envelope.credits());
    }
    const bool is_data = envelope.kind() == MessageKind::data;
    const std::uint32_t ahead =
        (envelope.number() - (is_data ? received : cts_received)) % Envelope::kNumbers;
    return ahead < (is_data ? kWindow : 1U);
  }

  void add_credits(const Envelope& envelope) {
    credits = std::min(kWindow, static_cast<std::uint8_t>(credits + envelope.credits()));
  }

  void note_data_sent() {
    --credits;
    ++sent;
    owed = 0;
  }

  void note_data_received() {
    ++received;
    ++owed;
  }

  std::uint16_t sent = 0;  // Data messages.
  std::uint16_t received = 0;
  std::uint8_t credits = kWindow;  // How many more may be sent.
  std::uint8_t owed = 0;           // Received here, and not yet credited.
  std::uint8_t cts_sent = 0;
  std::uint8_t cts_received = 0;
};

}  // namespace sharp
