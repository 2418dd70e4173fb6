#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "engine/proto/arguments.hpp"
#include "engine/proto/envelope.hpp"

// What members tell each other on the set-up lane once something is slow or has failed.
namespace sharp {

// Why something failed, in a form that can go on the wire.
class Reason {
 public:
  Reason() = default;
  explicit Reason(std::string_view text) { text.copy(text_.data(), text_.size()); }

  std::string_view text() const { return {text_.begin(), std::ranges::find(text_, '\0')}; }

 private:
  std::array<char, 240> text_{};
};

// An Error, on the wire.
struct WireError {
  explicit WireError(const Error& error)
      : status(static_cast<std::int64_t>(error.status())), reason(error.what()) {}
  WireError() = default;

  Error error() const { return {as_failure(status), "{}", reason.text()}; }

  std::int64_t status = 0;
  Reason reason;
};

// The group's collectives fail, from one on. Earlier ones can still finish.
struct FailureMessage {
  static constexpr Subject kSubject = Subject::failure;

  std::uint64_t first_failed = 0;  // A sequence number.
  WireError why;
};

// The same, as a member keeps it.
struct GroupFailure {
  bool covers(std::uint64_t sequence) const { return sequence >= first_failed; }
  FailureMessage to_wire() const { return {first_failed, WireError(error)}; }

  std::uint64_t first_failed;
  Error error;
};

// "I am waiting for you in this collective. How far are you?"
struct Question {
  static constexpr Subject kSubject = Subject::question;

  std::uint64_t sequence = 0;
  GroupId reply_to = kNoGroup;
  Rank asked = 0;
};

// How far a member is with one collective.
enum class CollectiveState : std::uint8_t {
  silent,    // It has not answered. A member never says this of itself, only of a culprit.
  absent,    // It has not called it.
  present,   // It has, and is not done.
  finished,  // It is done with it.
  left,      // It has closed the group.
};

// A member that holds up a collective.
struct Culprit {
  Rank rank = 0;
  CollectiveState state = CollectiveState::present;  // `present` if none is known.
};

struct Answer {
  static constexpr Subject kSubject = Subject::answer;

  void set_arguments(const Arguments& call, Rank asker) {
    has_arguments = 1;
    collective = call.collective;
    type = call.type;
    op = call.op;
    root = call.root;
    count = call.count;
    extent = call.extent;
    counts_digest = call.counts_digest;
    if (call.parts == nullptr || !is_pairwise(call.collective)) return;
    has_sizes = 1;
    sent = call.sent_to(asker);
    expected = call.received_from(asker);
  }

  std::optional<Arguments> arguments() const {
    const bool is_valid = has_arguments != 0 && index(collective) < kCollectives &&
                          static_cast<std::size_t>(type) < kDataTypes &&
                          static_cast<std::size_t>(op) < kAllReduceOps;
    return is_valid
               ? std::optional(Arguments{collective, type, op, root, count, extent, counts_digest})
               : std::nullopt;
  }

  std::uint64_t sequence = 0;
  CollectiveState state = CollectiveState::absent;
  CollectiveState culprit_state = CollectiveState::present;
  std::uint8_t has_arguments = 0;
  Collective collective{};
  DataType type{};
  ReduceOp op{};
  std::uint16_t has_sizes = 0;
  Rank root = 0;
  Rank culprit = 0;
  std::uint64_t count = 0;
  std::uint64_t counts_digest = 0;
  // If it `has_sizes`: the bytes that it has for the member that asks, and expects from it.
  std::uint64_t sent = 0;
  std::uint64_t expected = 0;
  std::uint32_t extent = 0;
  std::uint32_t unused = 0;
};

// The joins of the envelope's identity can never end.
struct JoinAbort {
  static constexpr Subject kSubject = Subject::join_abort;

  WireError why;
};

// Who a member thinks is in a group. As a message: "I am waiting for you in this join."
struct MemberList {
  static constexpr Subject kSubject = Subject::member_list;

  std::uint64_t key = 0;       // A digest, or 0 if there is none.
  std::uint64_t identity = 0;  // Of the key and the members, in order.
  std::uint64_t members = 0;   // Of the members, in any order.
  Rank size = 0;
  Rank rank = 0;
};

// Empty unless the message is a T.
template <class T>
std::optional<T> read_control(const Message& message) {
  if (Envelope::of(message).subject() != T::kSubject || message.size != sizeof(T)) {
    return std::nullopt;
  }
  return load<T>(message.payload().data());
}

}  // namespace sharp
