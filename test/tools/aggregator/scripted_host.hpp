#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "aggregation/handshake.hpp"
#include "aggregation/tcp_connection.hpp"
#include "base/socket_address.hpp"
#include "support/reference.hpp"

namespace sharp::test {

// One connection to an aggregator. It sends whatever it is told to, and keeps all that it gets.
class ScriptedHost final : aggregation::Connection::Receiver {
 public:
  struct Message {
    aggregation::Frame frame;
    Data payload;
  };

  // Without a secret it says nothing by itself.
  ScriptedHost(const SocketAddress& aggregator, const aggregation::Secret* secret);

  // What is sent during the handshake waits for its end.
  void send(const aggregation::Frame& frame, Data payload = {});
  void open(const aggregation::Request& request);
  void send_raw(Bytes bytes) const;
  void advance();
  int socket() const { return connection_.socket(); }

  std::optional<aggregation::Grant> grant;
  std::deque<Message> results;
  std::optional<Rank> pong;
  std::optional<std::string> report;
  // The aggregator's reason, or else the failure of the connection.
  std::optional<std::string> ending;

 private:
  MutableBytes place(const aggregation::Frame& frame) override;
  void arrived(const aggregation::Frame& frame) override;
  void flush();

  aggregation::TcpConnection connection_;
  std::optional<aggregation::HostHandshake> handshake_;
  std::deque<Message> outbox_;  // The connection may still point to those that it has been given.
  std::size_t given_ = 0;
  Data inbox_;
};

// For a group with two ranks on each host, whose names are node0, node1 and so on.
aggregation::Request request_of(std::uint64_t job, Rank host, Rank hosts);

// By the reference, two operands at a time. Pairs have none, and take their kernel instead.
Data expected_result(const aggregation::Frame& frame, std::vector<Data> operands);

}  // namespace sharp::test
