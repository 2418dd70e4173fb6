#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "aggregation/connection.hpp"
#include "aggregation/secret.hpp"

// Both ends prove that they have the secret, in four frames of the kind `handshake`:
//
//   host -> aggregator   Hello, with a fresh nonce
//   aggregator -> host   Hello, with a fresh nonce
//   host -> aggregator   HMAC(secret, "host" and both Hellos)
//   aggregator -> host   HMAC(secret, "aggregator" and both Hellos)
//
// The nonces make an old proof worthless, and the labels one that is sent back. The aggregator
// proves nothing to a stranger, who could otherwise try guesses at the secret off line. It may send
// `end` in place of either of its frames.
namespace sharp::aggregation {

inline constexpr std::uint32_t kProtocolVersion = 1;

// Its first two fields, the head of a frame and `end` stay as they are in every version, so that
// two releases can refuse each other in words.
struct Hello {
  // The empty line makes a server of text, such as one of HTTP, answer at once.
  std::array<char, 20> magic{'s', 'h', 'a', 'r', 'p', '-', 'a',  'g',  'g',  'r',
                             'e', 'g', 'a', 't', 'o', 'r', '\r', '\n', '\r', '\n'};
  std::uint32_t version = kProtocolVersion;
  std::array<std::byte, 32> nonce{};
};
static_assert(sizeof(Hello) == 56);

// One end's part. Until is_done(), a connection's receiver passes every frame to place() and
// arrived(), which throw Error if the other end fails. The secret must outlive it.
class Handshake {
 public:
  bool is_done() const { return step_ == Step::done; }

 protected:
  enum class Step : std::uint8_t { hello, proof, done };

  explicit Handshake(const Secret& secret) : secret_(&secret) {}

  MutableBytes inbox_for(const Frame& frame) { return MutableBytes(inbox_).first(frame.size); }
  // What an end proves, by its label.
  std::vector<std::byte> statement_of(std::string_view label) const;

  const Secret* secret_;
  Step step_ = Step::hello;
  Hello host_;
  Hello aggregator_;
  std::array<std::byte, kMostText> inbox_{};
};

// The text of its errors completes "the aggregator at ADDRESS ...". For `end` it is "refuses: " and
// the reason.
class HostHandshake : public Handshake {
 public:
  explicit HostHandshake(const Secret& secret) : Handshake(secret) {}

  void start(Connection& connection);
  MutableBytes place(const Frame& frame);
  void arrived(const Frame& frame, Connection& connection);
};

// The text of its errors is a whole clause, for the log and as the reason of an `end`.
class AggregatorHandshake : public Handshake {
 public:
  explicit AggregatorHandshake(const Secret& secret) : Handshake(secret) {}

  MutableBytes place(const Frame& frame);
  void arrived(const Frame& frame, Connection& connection);
};

}  // namespace sharp::aggregation
