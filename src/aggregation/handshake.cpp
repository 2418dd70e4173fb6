#include "aggregation/handshake.hpp"

#include <sys/random.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <span>

#include "aggregation/text.hpp"
#include "base/platform.hpp"

namespace sharp::aggregation {
namespace {

constexpr std::string_view kHostLabel = "host";
constexpr std::string_view kAggregatorLabel = "aggregator";

void send_step(Connection& connection, Bytes payload) {
  connection.send({.kind = Kind::handshake, .size = static_cast<std::uint32_t>(payload.size())},
                  payload);
}

void send_hello(Connection& connection, Hello& hello) {
  // So short a request is neither interrupted nor cut.
  if (::getrandom(hello.nonce.data(), hello.nonce.size(), 0) < 0) {
    throw system_error("cannot be challenged, for want of random numbers", errno);
  }
  send_step(connection, bytes_of(hello));
}

// Of another version, only the number is read.
std::optional<Hello> read_hello(Bytes payload) {
  if (payload.size() < offsetof(Hello, nonce)) return std::nullopt;
  Hello hello;
  copy_bytes(&hello, payload.first(std::min(payload.size(), sizeof hello)));
  const bool is_whole = hello.version != kProtocolVersion || payload.size() == sizeof hello;
  return hello.magic == Hello().magic && is_whole ? std::optional(hello) : std::nullopt;
}

}  // namespace

std::vector<std::byte> Handshake::statement_of(std::string_view label) const {
  std::vector<std::byte> statement;
  for (const Bytes part :
       {std::as_bytes(std::span(label)), bytes_of(host_), bytes_of(aggregator_)}) {
    statement.insert(statement.end(), part.begin(), part.end());
  }
  return statement;
}

void HostHandshake::start(Connection& connection) {
  send_hello(connection, host_);
}

MutableBytes HostHandshake::place(const Frame& frame) {
  if ((frame.kind != Kind::handshake && frame.kind != Kind::end) || frame.size > inbox_.size()) {
    throw Error(Status::invalid, "sent a frame of kind {} before it had proved the secret",
                static_cast<int>(frame.kind));
  }
  return inbox_for(frame);
}

void HostHandshake::arrived(const Frame& frame, Connection& connection) {
  const Bytes payload = inbox_for(frame);
  if (frame.kind == Kind::end) throw Error(Status::unreachable, "refuses: {}", printable(payload));
  if (step_ == Step::proof) {
    if (!secret_->verify(statement_of(kAggregatorLabel), payload)) {
      throw Error(Status::invalid,
                  "failed to prove that it has the secret of FI_SHARP_SECRET_FILE");
    }
    step_ = Step::done;
    return;
  }

  const std::optional<Hello> hello = read_hello(payload);
  if (!hello) throw Error(Status::invalid, "does not speak the protocol of sharp-aggregator");
  if (hello->version != kProtocolVersion) {
    throw Error(Status::unsupported,
                "speaks version {} of the protocol and this host version {}: run the same release "
                "of sharp on both",
                hello->version, kProtocolVersion);
  }
  aggregator_ = *hello;
  step_ = Step::proof;
  send_step(connection, secret_->prove(statement_of(kHostLabel)));
}

MutableBytes AggregatorHandshake::place(const Frame& frame) {
  if (frame.kind != Kind::handshake || frame.size > inbox_.size()) {
    throw Error(Status::invalid, "the host sent a frame of kind {} before it had proved the secret",
                static_cast<int>(frame.kind));
  }
  return inbox_for(frame);
}

void AggregatorHandshake::arrived(const Frame& frame, Connection& connection) {
  const Bytes payload = inbox_for(frame);
  if (step_ == Step::proof) {
    if (!secret_->verify(statement_of(kHostLabel), payload)) {
      throw Error(Status::invalid,
                  "the host and the aggregator have different secrets in FI_SHARP_SECRET_FILE");
    }
    step_ = Step::done;
    send_step(connection, secret_->prove(statement_of(kAggregatorLabel)));
    return;
  }

  const std::optional<Hello> hello = read_hello(payload);
  if (!hello) {
    throw Error(Status::invalid, "the host does not speak the protocol of sharp-aggregator");
  }
  if (hello->version != kProtocolVersion) {
    throw Error(Status::unsupported,
                "the host speaks version {} of the protocol and the aggregator version {}: run the "
                "same release of sharp on both",
                hello->version, kProtocolVersion);
  }
  host_ = *hello;
  step_ = Step::proof;
  send_hello(connection, aggregator_);
}

}  // namespace sharp::aggregation
