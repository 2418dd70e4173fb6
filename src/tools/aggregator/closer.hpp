#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <string_view>

#include "aggregation/tcp_connection.hpp"
#include "tools/aggregator/poller.hpp"

namespace sharp::aggregator {

// Tells connections why they end, and keeps each open for a moment, until the other end closes it.
// Closing a socket with unread data resets it, and the reason could then be lost.
class Closer : NonMovable {
 public:
  // Beyond `most`, it closes the oldest at once.
  Closer(Poller& poller, std::size_t most) : poller_(&poller), most_(most) {}

  // Neither of these may be called by a Watcher. The connection's buffers and its receiver are free
  // once end() returns.
  void end(std::unique_ptr<aggregation::TcpConnection> connection, std::string_view reason);
  // Returns when to call it again, at the latest.
  Time tend();

  bool empty() const { return closing_.empty(); }

 private:
  struct Closing final : Watcher {
    void on_events(std::uint32_t events) override;

    std::unique_ptr<aggregation::TcpConnection> connection;  // Null once it has closed.
    Time deadline;
  };

  Poller* poller_;
  std::size_t most_;
  std::list<Closing> closing_;
};

}  // namespace sharp::aggregator
