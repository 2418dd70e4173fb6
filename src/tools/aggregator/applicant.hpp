#pragma once

#include <cstdint>
#include <memory>

#include <string>
#include <utility>

#include "aggregation/handshake.hpp"
#include "aggregation/tcp_connection.hpp"
#include "tools/aggregator/poller.hpp"

namespace sharp::aggregator {

// A connection from its accept until it has proved the secret and said what it wants. It has no
// buffer whose size the other end chooses.
class Applicant final : NonMovable, public Watcher, aggregation::Connection::Receiver {
 public:
  enum class State : std::uint8_t { talking, wants_session, wants_status, has_report, failed };

  Applicant(Descriptor socket, const aggregation::Secret& secret, Time now);

  void on_events(std::uint32_t events) override;
  bool needs_polling() const { return state_ == State::talking && connection_->needs_polling(); }

  State state() const { return state_; }
  Time since() const { return since_; }
  int socket() const { return connection_->socket(); }
  const std::string& peer() const { return peer_; }
  bool is_authenticated() const { return handshake_.is_done(); }
  bool has_asked_for_status() const { return has_asked_for_status_; }
  // As it came: nothing in it has been checked.
  const aggregation::Request& request() const { return request_; }
  const std::string& failure() const { return failure_; }

  void send_report(const std::string& json);
  void fail(std::string reason);
  // It must get another receiver, or be ended, before it is advanced again.
  std::unique_ptr<aggregation::TcpConnection> release() { return std::move(connection_); }

 private:
  MutableBytes place(const aggregation::Frame& frame) override;
  void arrived(const aggregation::Frame& frame) override;

  std::string peer_;
  Time since_;
  std::unique_ptr<aggregation::TcpConnection> connection_;
  aggregation::AggregatorHandshake handshake_;
  State state_ = State::talking;
  bool has_asked_for_status_ = false;
  aggregation::Request request_;
  std::string failure_;
};

}  // namespace sharp::aggregator
