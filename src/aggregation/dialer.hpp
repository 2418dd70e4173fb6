#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "aggregation/handshake.hpp"
#include "aggregation/options.hpp"
#include "aggregation/tcp_connection.hpp"
#include "base/socket_address.hpp"

// How a host, or the `status` command, reaches an aggregator. The text of every Error here
// completes "the aggregator at ADDRESS ...".
namespace sharp::aggregation {

// At least one, and the best first. For a name it may wait for the network.
std::vector<SocketAddress> resolve(const Address& address);

// Connects to each of a host's addresses in turn until one accepts, and goes through the handshake.
// It never blocks.
class Dialer final : NonMovable, Connection::Receiver {
 public:
  // It adds each socket that it opens to `epoll`, with `key` as the event's u32.
  Dialer(std::vector<SocketAddress> addresses, const Secret& secret, int epoll, std::uint32_t key);

  // Call it after each event. It is null until both ends have proved the secret. The connection
  // then has `receiver`, and needs polling.
  std::unique_ptr<TcpConnection> advance(Connection::Receiver& receiver);

 private:
  MutableBytes place(const Frame& frame) override;
  void arrived(const Frame& frame) override;

  void connect_to_next(int last_error);
  bool finish_connecting();

  std::vector<SocketAddress> addresses_;
  std::size_t next_ = 0;
  int epoll_;
  std::uint32_t key_;
  HostHandshake handshake_;
  std::unique_ptr<TcpConnection> connection_;
  Connection::Receiver* successor_ = nullptr;
  bool is_connected_ = false;
};

// Connects, proves the secret, sends `status` and returns the report. It blocks, and throws Error
// if that takes longer than `timeout` once the name has been resolved.
std::string ask_status(const Address& address, const Secret& secret, Duration timeout);

}  // namespace sharp::aggregation
