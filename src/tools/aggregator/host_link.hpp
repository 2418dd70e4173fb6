#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "aggregation/tcp_connection.hpp"
#include "aggregation/verbs_connection.hpp"
#include "base/non_movable.hpp"

namespace sharp::aggregator {

// A session's connection to one host, over TCP alone or with its payloads over verbs.
class HostLink : NonMovable {
 public:
  using Receiver = aggregation::Connection::Receiver;

  HostLink(std::unique_ptr<aggregation::TcpConnection> tcp, Receiver& receiver);

  // Just after the grant has been sent.
  void use_verbs(aggregation::VerbsPool& pool, Receiver& receiver);

  aggregation::Connection& connection() const { return *connection_; }
  // `events` are those of epoll, if any. Throws Error.
  void advance(std::uint32_t events);

  // The kernel finds a cut-off host by itself only while nothing is on its way there. Call this
  // twice a second for as long as it returns true, which means that something is. Throws Error.
  bool check_delivery(Time now);

  // Ends all transfers by RDMA, and gives the socket back.
  std::unique_ptr<aggregation::TcpConnection> release();

 private:
  std::unique_ptr<aggregation::TcpConnection> tcp_;
  std::optional<aggregation::VerbsConnection> verbs_;
  aggregation::Connection* connection_;
};

}  // namespace sharp::aggregator
