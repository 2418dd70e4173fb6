#pragma once

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "sim/daemons.hpp"
#include "support/scarcity.hpp"

// A rank's end of its connections to the simulated aggregators.
namespace sharp::sim {

using aggregation::Frame;
using aggregation::Grant;
using aggregation::Kind;

inline constexpr std::uint16_t kFirstDaemonPort = 10000;

struct Daemons::Connection {
  SimUplinks* uplinks;  // Null once the host has let go of it.
  Rank node;
  std::uint32_t uplink;
  std::uint32_t daemon;
  Rank host = 0;  // In the session.
  Session* session = nullptr;
  bool is_ended = false;  // By the daemon.
  bool is_granted = false;
  Time last_up{};  // When the latest of the frames that stay in order arrives.
  Time last_down{};
};

// What a host finds when it polls.
struct Daemons::Delivery {
  enum class What : std::uint8_t { challenge, grant, result_start, result, pong, closed };

  What what;
  Frame frame{};
  Grant grant{};
  std::vector<std::byte> payload{};
  std::string reason{};
  std::uint32_t uplink = 0;
};

class Daemons::SimUplinks final : public aggregation::Uplinks {
 public:
  SimUplinks(Daemons& daemons, Rank node)
      : daemons_(&daemons), network_(daemons.network_), node_(node) {}

  ~SimUplinks() override {
    const test::ScarcityScope plenty(false);
    for (Connection* connection : connections_) daemons_->hang_up(*connection);
  }

  void open(const aggregation::Address& address, const aggregation::Request& request) override {
    const test::ScarcityScope plenty(false);
    const auto uplink = static_cast<std::uint32_t>(connections_.size());
    const std::uint32_t daemon = address.port - kFirstDaemonPort;
    if (daemon >= daemons_->size()) throw std::logic_error("no such aggregator");
    Connection& connection =
        daemons_->connections_.emplace_back(Connection{this, node_, uplink, daemon});
    connections_.push_back(&connection);
    if (daemons_->daemons_[daemon].is_dead) {
      daemons_->refuse(connection, "cannot be reached: Connection refused");
    } else if (is_rough()) {
      requests_[uplink] = request;
      daemons_->at_daemon(connection, daemons_->send_up(connection, 0, true),
                          [daemons = daemons_, &connection] {
                            daemons->tell(connection, {Delivery::What::challenge});
                          });
    } else {
      send_request(connection, request);
    }
  }

  void send(std::uint32_t uplink, const Frame& frame, Bytes payload) override {
    const test::ScarcityScope plenty(false);
    Connection& connection = *connections_.at(uplink);
    if (connection.uplinks == nullptr) return;
    if (!connection.is_granted || frame.size != payload.size()) {
      throw std::logic_error("a frame before the grant, or of another size than its payload");
    }
    if (!unsent_.empty() || (is_rough() && network_->random(8) == 0)) {
      unsent_.push_back({&connection, frame, payload});
      network_->wake(node_, network_->now(node_) + Duration(network_->random(20000)));
    } else {
      transmit({&connection, frame, payload});
    }
  }

  void close(std::uint32_t uplink, std::string_view reason) override {
    const test::ScarcityScope plenty(false);
    if (connections_.at(uplink)->uplinks == nullptr) return;
    daemons_->hang_up(*connections_[uplink]);
    const Duration draining(is_rough() ? network_->random(100000) : 0);
    draining_.emplace(network_->now(node_) + draining, std::pair(uplink, reason));
    network_->wake(node_, draining_.begin()->first);
  }

  void poll(Listener& listener) override {
    for (const test::ScarcityScope plenty(false); const Unsent& each : std::exchange(unsent_, {})) {
      transmit(each);
    }
    while (!inbox_.empty()) {
      const Delivery delivery = std::move(inbox_.front());
      inbox_.pop_front();
      if (connections_[delivery.uplink]->uplinks == nullptr) continue;
      try {
        hand_over(delivery, listener);
      } catch (const Error& refusal) {
        close(delivery.uplink, refusal.what());
      }
    }
    while (!draining_.empty() && draining_.begin()->first <= network_->now(node_)) {
      const auto [uplink, reason] = std::move(draining_.extract(draining_.begin()).mapped());
      // The last moment at which a result may still be landing.
      std::erase_if(places_, [closed = uplink](const auto& place) {
        if (std::get<0>(place.first) == closed) scribble(place.second);
        return std::get<0>(place.first) == closed;
      });
      listener.on_closed(uplink, reason);
    }
    if (!draining_.empty()) network_->wake(node_, draining_.begin()->first);
  }

  void take(Delivery delivery) { inbox_.push_back(std::move(delivery)); }

 private:
  struct Unsent {
    Connection* connection;
    Frame frame;
    Bytes payload;
  };

  static void scribble(MutableBytes place) { std::ranges::fill(place, std::byte{0xA5}); }
  bool is_rough() const { return network_->options().is_rough; }

  void send_request(Connection& connection, const aggregation::Request& request) {
    const test::ScarcityScope plenty(false);
    daemons_->at_daemon(
        connection, daemons_->send_up(connection, sizeof request, true),
        [daemons = daemons_, &connection, request] { daemons->admit(connection, request); });
  }

  // The payload is read only when it lands, so one that is changed too soon gives itself away.
  void transmit(const Unsent& unsent) {
    Connection& connection = *unsent.connection;
    if (connection.uplinks == nullptr) return;
    const bool is_ping = unsent.frame.kind == Kind::ping;
    daemons_->at_daemon(connection, daemons_->send_up(connection, unsent.payload.size(), is_ping),
                        [daemons = daemons_, unsent, is_ping] {
                          Connection& from = *unsent.connection;
                          if (from.uplinks == nullptr || from.session == nullptr) return;
                          is_ping ? daemons->answer_ping(from)
                                  : daemons->take_fragment(from, unsent.frame, unsent.payload);
                        });
  }

  static MutableBytes place(const Delivery& delivery, Listener& listener) {
    const MutableBytes place = listener.place_result(delivery.uplink, delivery.frame);
    if (place.size() != delivery.frame.size) throw std::logic_error("a place of the wrong size");
    return place;
  }

  void hand_over(const Delivery& delivery, Listener& listener) {
    const std::uint32_t uplink = delivery.uplink;
    const Frame& frame = delivery.frame;
    const std::tuple key(uplink, frame.flow, frame.number);
    const TransferCosts& costs = daemons_->costs_of(*connections_[uplink]);
    switch (delivery.what) {
      case Delivery::What::challenge:
        send_request(*connections_[uplink], requests_.extract(uplink).mapped());
        break;
      case Delivery::What::grant:
        connections_[uplink]->is_granted = true;
        listener.on_grant(uplink, delivery.grant);
        break;
      case Delivery::What::result_start: {
        const MutableBytes target = place(delivery, listener);
        const test::ScarcityScope plenty(false);
        scribble(places_[key] = target);
        break;
      }
      case Delivery::What::result: {
        // As on a lane, only a short message is copied.
        const std::size_t copied = frame.size <= costs.eager_limit ? frame.size : 0;
        network_->charge(node_, 1000 * costs.message_ns + copied * costs.byte_ps);
        const auto begun = places_.extract(key);
        std::ranges::copy(delivery.payload,
                          (begun.empty() ? place(delivery, listener) : begun.mapped()).begin());
        listener.on_result(uplink, frame);
        break;
      }
      case Delivery::What::pong: listener.on_pong(uplink, frame.number); break;
      case Delivery::What::closed: close(uplink, delivery.reason); break;
    }
  }

  Daemons* daemons_;
  Network* network_;
  Rank node_;
  std::vector<Connection*> connections_;
  std::map<std::uint32_t, aggregation::Request> requests_;  // Until the handshake has ended.
  std::vector<Unsent> unsent_;
  std::deque<Delivery> inbox_;
  // Of the results that have begun to arrive, by uplink, flow and number.
  std::map<std::tuple<std::uint32_t, std::uint8_t, std::uint32_t>, MutableBytes> places_;
  std::multimap<Time, std::pair<std::uint32_t, std::string>> draining_;
};

class Daemons::SimConnector final : public aggregation::Connector {
 public:
  SimConnector(Daemons& daemons, Rank node) : daemons_(&daemons), node_(node) {}

  std::unique_ptr<aggregation::Uplinks> make_uplinks() override {
    const test::ScarcityScope plenty(false);
    return std::make_unique<SimUplinks>(*daemons_, node_);
  }

 private:
  Daemons* daemons_;
  Rank node_;
};

}  // namespace sharp::sim
