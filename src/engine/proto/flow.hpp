#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/proto/envelope.hpp"

namespace sharp {

// The message numbers and credits of one flow between this rank and another. A data message costs
// its sender credits, and may be sent while any are left. They are returned once it is consumed.
struct Flow {
  // What a message costs, unless it is one of those that Routes::credits_for() makes cheaper.
  static constexpr std::uint8_t kMessageCredits = 8;
  // What any message returns, if so many are owed.
  static constexpr std::uint8_t kRidingCredits = 16;

  // Whether a message that has arrived is new, and within its sender's window. Dropping all others
  // is what bounds the unexpected messages.
  bool expects(const Envelope& envelope) const {
    if (envelope.kind() == MessageKind::credit) return envelope.signature >> 8 == refills_received;
    const bool is_data = envelope.kind() == MessageKind::data;
    const std::uint32_t ahead =
        (envelope.number() - (is_data ? received : cts_received)) % Envelope::kNumbers;
    return ahead < (is_data ? kWindow : 1U);
  }

  bool can_send() const { return credits > 0; }
  bool has_riding_credits() const { return owed >= kRidingCredits; }
  void take_riding_credits(const Envelope& envelope) {
    if (envelope.has_credits()) add_credits(kRidingCredits);
  }

  // In place of a signature, a credit message has its own number, so that it cannot count twice,
  // and all the credits that are owed.
  std::uint64_t refill() const { return std::uint64_t{refills_sent} << 8 | owed; }
  void note_refill_sent() {
    ++refills_sent;
    owed = 0;
  }
  void take_refill(const Envelope& envelope) {
    ++refills_received;
    add_credits(static_cast<std::uint8_t>(envelope.signature));
  }

  // For any message but a credit message.
  void note_sent() {
    if (has_riding_credits()) owed -= kRidingCredits;
  }
  void note_data_sent(std::uint8_t cost) {
    note_sent();
    credits = static_cast<std::int8_t>(credits - cost);
    ++sent;
  }
  void note_data_received(std::uint8_t cost) {
    ++received;
    owed += cost;
  }

  std::uint16_t sent = 0;  // Data messages.
  std::uint16_t received = 0;
  std::int8_t credits = kWindow;
  std::uint8_t owed = 0;  // For messages that have been consumed here.
  std::uint8_t cts_sent = 0;
  std::uint8_t cts_received = 0;
  std::uint8_t refills_sent = 0;  // Credit messages.
  std::uint8_t refills_received = 0;

 private:
  void add_credits(int more) {
    credits = static_cast<std::int8_t>(std::min<int>(kWindow, credits + more));
  }
};

}  // namespace sharp
