#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "aggregation/uplinks.hpp"
#include "sim/network.hpp"

namespace sharp::sim {

// The aggregators of a Network, around the real Reducer, and the ranks' connections to them.
//
// Each has a port of its own, which limits both directions, and a thread for each session. Messages
// cost what the cost model takes them to, over TCP or verbs. On a rough network, fragments and
// results overtake each other, a handshake or a send may need another poll, a closed uplink takes a
// while to drain, and a result's place holds garbage until all of it has come.
class Daemons : NonMovable {
 public:
  // How long a daemon takes to notice a host that is cut off.
  static constexpr std::chrono::seconds kKeepalive{5};

  struct Behaviour {
    std::uint32_t megabits = 0;  // At first, those of a host.
    bool knows_its_speed = true;
    bool has_verbs = false;
    std::uint32_t most_fragment = aggregation::kMostFragment;
    std::uint32_t most_window = aggregation::kMostWindow;
    std::string refusal{};  // Of every new session, unless it is empty.
    // This host reaches another daemon at the same address.
    std::optional<std::uint64_t> misled_host{};
  };

  explicit Daemons(Network& network);
  ~Daemons();

  std::uint32_t size() const { return static_cast<std::uint32_t>(daemons_.size()); }
  static aggregation::Address address(std::uint32_t daemon);
  std::vector<aggregation::Address> addresses() const;
  std::unique_ptr<aggregation::Connector> make_connector(Rank node);

  Behaviour& operator[](std::uint32_t daemon) { return daemons_[daemon].behaviour; }
  void kill(std::uint32_t daemon);
  void set_stopped(std::uint32_t daemon, bool stopped);
  // From one host, or from all.
  void cut_off(std::uint32_t daemon, std::optional<std::uint64_t> host = {});
  // The node's kernel closes its connections.
  void note_death(Rank node);

  // Of results, each counted once.
  std::uint64_t reduced_bytes(std::uint32_t daemon) const { return daemons_[daemon].reduced_bytes; }
  std::uint64_t reduced_bytes() const;
  std::size_t sessions() const { return sessions_.size(); }

 private:
  class SimConnector;
  class SimUplinks;
  struct Connection;
  struct Session;
  struct Delivery;

  struct Daemon {
    Behaviour behaviour;
    bool is_dead = false;
    bool is_stopped = false;
    bool is_cut_off = false;
    std::set<std::uint64_t> lost_hosts{};
    std::vector<std::function<void()>> postponed{};  // While it is stopped.
    Time receiving_until{};
    Time sending_until{};
    std::uint64_t reduced_bytes = 0;
  };

  // The daemon, whether it is the other one at its address, and the name in the Request.
  using SessionKey =
      std::tuple<std::uint32_t, bool, aggregation::JobKey, std::uint64_t, std::uint32_t>;

  const TransferCosts& costs_of(const Connection& connection) const;
  bool is_parted(const Connection& connection) const;
  template <class Event>
  void at_daemon(Connection& connection, Time time, Event event);
  Time send_up(Connection& connection, std::size_t bytes, bool is_ordered);
  Time send_down(Connection& connection, Time ready, std::size_t bytes, bool is_ordered);
  void tell(Connection& connection, const Delivery& delivery);
  void deliver(Connection& connection, Delivery delivery);
  void hang_up(Connection& connection);

  void admit(Connection& connection, const aggregation::Request& request);
  void take_fragment(Connection& connection, const aggregation::Frame& frame, Bytes payload);
  void send_result(Connection& connection, const aggregation::Frame& frame, Bytes payload);
  void answer_ping(Connection& connection);
  void refuse(Connection& connection, std::string_view reason);
  void end_session(Connection& connection, std::string_view reason);

  Network* network_;
  std::vector<Daemon> daemons_;
  std::deque<Connection> connections_;  // All that there have been, since events point to them.
  std::map<SessionKey, std::unique_ptr<Session>> sessions_;
};

}  // namespace sharp::sim
