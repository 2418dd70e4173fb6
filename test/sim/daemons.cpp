#include "sim/daemons.hpp"

#include <algorithm>
#include <utility>

#include "aggregation/reducer.hpp"
#include "lane/costs.hpp"
#include "plan/cost.hpp"
#include "sim/daemon_uplinks.hpp"

namespace sharp::sim {

struct Daemons::Session {
  SessionKey key;
  aggregation::Request request;
  Grant grant;
  std::vector<Connection*> hosts;
  std::unique_ptr<aggregation::Reducer> reducer{};  // Unless the network is hollow.
  std::map<std::pair<std::uint8_t, std::uint32_t>, Rank> operands{};  // If it is: by fragment.
  Time busy_until{};
};

Daemons::Daemons(Network& network) : network_(&network), daemons_(network.options().aggregators) {
  for (Daemon& daemon : daemons_) {
    daemon.behaviour.megabits =
        static_cast<std::uint32_t>(kByteMegabitPs / network.options().remote.port_ps());
  }
}

Daemons::~Daemons() = default;

aggregation::Address Daemons::address(std::uint32_t daemon) {
  return {"spare", static_cast<std::uint16_t>(kFirstDaemonPort + daemon)};
}

std::vector<aggregation::Address> Daemons::addresses() const {
  std::vector<aggregation::Address> all;
  for (std::uint32_t daemon = 0; daemon < size(); ++daemon) all.push_back(address(daemon));
  return all;
}

std::unique_ptr<aggregation::Connector> Daemons::make_connector(Rank node) {
  return std::make_unique<SimConnector>(*this, node);
}

std::uint64_t Daemons::reduced_bytes() const {
  std::uint64_t bytes = 0;
  for (const Daemon& daemon : daemons_) bytes += daemon.reduced_bytes;
  return bytes;
}

void Daemons::kill(std::uint32_t daemon) {
  daemons_[daemon].is_dead = true;
  for (Connection& connection : connections_) {
    if (connection.daemon == daemon) end_session(connection, "has closed the connection");
  }
}

void Daemons::set_stopped(std::uint32_t daemon, bool stopped) {
  daemons_[daemon].is_stopped = stopped;
  if (stopped) return;
  for (const auto& event : std::exchange(daemons_[daemon].postponed, {})) event();
}

void Daemons::cut_off(std::uint32_t daemon, std::optional<std::uint64_t> host) {
  if (host) daemons_[daemon].lost_hosts.insert(*host);
  daemons_[daemon].is_cut_off |= !host;
  network_->at(network_->now() + kKeepalive, [this, daemon] {
    for (Connection& connection : connections_) {
      if (connection.daemon != daemon || daemons_[daemon].is_stopped) continue;
      if (is_parted(connection)) end_session(connection, "ends the session: a host is cut off");
    }
  });
}

void Daemons::note_death(Rank node) {
  for (Connection& connection : connections_) {
    if (connection.node == node) hang_up(connection);
  }
}

const TransferCosts& Daemons::costs_of(const Connection& connection) const {
  return daemons_[connection.daemon].behaviour.has_verbs ? kVerbsUplinkCosts : kPeerCosts;
}

bool Daemons::is_parted(const Connection& connection) const {
  const Daemon& daemon = daemons_[connection.daemon];
  return daemon.is_cut_off || daemon.lost_hosts.contains((*network_)[connection.node].host);
}

// It happens only if the daemon, once it runs, still has the connection.
template <class Event>
void Daemons::at_daemon(Connection& connection, Time time, Event event) {
  const auto if_connected = [this, &connection, event] {
    if (!connection.is_ended && !is_parted(connection)) event();
  };
  network_->at(time, [&daemon = daemons_[connection.daemon], if_connected] {
    daemon.is_stopped ? daemon.postponed.push_back(if_connected) : if_connected();
  });
}

// These two charge the sender, and say when the frame arrives.
Time Daemons::send_up(Connection& connection, std::size_t bytes, bool is_ordered) {
  const TransferCosts& costs = costs_of(connection);
  bytes += sizeof(Frame);
  network_->charge(connection.node, 1000 * costs.message_ns);
  const Time departure =
      network_->pass_port(connection.node, bytes, bytes * network_->options().remote.port_ps());
  const Time arrival = departure + network_->travel_time(costs);
  return is_ordered ? connection.last_up = std::max(connection.last_up, arrival) : arrival;
}

Time Daemons::send_down(Connection& connection, Time ready, std::size_t bytes, bool is_ordered) {
  Daemon& daemon = daemons_[connection.daemon];
  const std::uint64_t carrying =
      (bytes + sizeof(Frame)) * kByteMegabitPs / daemon.behaviour.megabits;
  daemon.sending_until = std::max(daemon.sending_until, ready) + Duration(carrying / 1000);
  const Time arrival = daemon.sending_until + network_->travel_time(costs_of(connection));
  return is_ordered ? connection.last_down = std::max(connection.last_down, arrival) : arrival;
}

void Daemons::tell(Connection& connection, const Delivery& delivery) {
  network_->at(send_down(connection, network_->now(), 0, true),
               [this, &connection, delivery] { deliver(connection, delivery); });
}

void Daemons::deliver(Connection& connection, Delivery delivery) {
  if (connection.uplinks == nullptr || is_parted(connection)) return;
  delivery.uplink = connection.uplink;
  connection.uplinks->take(std::move(delivery));
  network_->wake(connection.node, network_->now());
}

void Daemons::hang_up(Connection& connection) {
  if (std::exchange(connection.uplinks, nullptr) == nullptr) return;
  at_daemon(connection, send_up(connection, 0, true),
            [this, &connection] { end_session(connection, "ends the session: a host has left"); });
}

void Daemons::admit(Connection& connection, const aggregation::Request& request) {
  const Behaviour& behaviour = daemons_[connection.daemon].behaviour;
  const bool is_misled = behaviour.misled_host == (*network_)[connection.node].host;
  const SessionKey key(connection.daemon, is_misled, request.job, request.group, request.team);
  if (!sessions_.contains(key)) {
    if (!behaviour.refusal.empty()) return refuse(connection, "refuses: " + behaviour.refusal);
    const Grant grant{.session = network_->random(UINT64_MAX),
                      .fragment_size = std::min(request.fragment_size, behaviour.most_fragment),
                      .window = std::min(request.window, behaviour.most_window),
                      .megabits = behaviour.knows_its_speed ? behaviour.megabits : 0,
                      .by_verbs = behaviour.has_verbs ? 1U : 0U};
    Session session{key, request, grant, std::vector<Connection*>(request.hosts)};
    if (!network_->options().is_hollow) {
      session.reducer = std::make_unique<aggregation::Reducer>(request.hosts, grant);
    }
    sessions_[key] = std::make_unique<Session>(std::move(session));
  }

  Session& session = *sessions_[key];
  const auto terms = [](const aggregation::Request& of) {
    return std::tuple(of.hosts, of.ranks, of.fragment_size, of.window, of.wants_verbs);
  };
  if (terms(request) != terms(session.request) || session.hosts.at(request.host) != nullptr) {
    return refuse(connection, "refuses: the hosts of the session disagree");
  }
  session.hosts[request.host] = &connection;
  connection.session = &session;
  connection.host = request.host;
  tell(connection, {.what = Delivery::What::grant, .grant = session.grant});
}

void Daemons::take_fragment(Connection& connection, const Frame& frame, Bytes payload) try {
  Daemon& daemon = daemons_[connection.daemon];
  Session& session = *connection.session;
  const TransferCosts& costs = costs_of(connection);
  // The first byte has come as long ago as the host's port took for them all.
  const std::uint64_t bytes = payload.size() + sizeof(Frame);
  const Time start =
      network_->now() - Duration(bytes * network_->options().remote.port_ps() / 1000);
  daemon.receiving_until = std::max(daemon.receiving_until, start) +
                           Duration(bytes * kByteMegabitPs / daemon.behaviour.megabits / 1000);
  session.busy_until = std::max({session.busy_until, daemon.receiving_until, network_->now()}) +
                       Duration(costs.message_ns);

  std::optional<aggregation::Reducer::Result> result;
  if (session.reducer) {
    std::ranges::copy(payload, session.reducer->place(connection.host, frame).begin());
    result = session.reducer->arrived(connection.host, frame);
  } else if (++session.operands[{frame.flow, frame.number}] == session.hosts.size()) {
    session.operands.erase({frame.flow, frame.number});
    result = {frame, {}};
    result->frame.kind = Kind::result;
  }
  if (!result) return;
  daemon.reduced_bytes += frame.size;
  session.busy_until += Duration(session.hosts.size() * frame.size * kOperandBytePs / 1000);
  const Rank hosts = session.request.hosts;
  for (Rank n = 0; n < hosts; ++n) {
    session.busy_until += Duration(costs.message_ns);
    send_result(*session.hosts[aggregation::nth_recipient(session.grant, hosts, n)], result->frame,
                result->payload);
  }
} catch (const Error& flaw) {
  end_session(connection, std::string("ends the session: ") + flaw.what());
}

// A result that has not all arrived is lost with its session, so some hosts may have it and others
// not, or only its start.
void Daemons::send_result(Connection& connection, const Frame& frame, Bytes payload) {
  const Time arrival = send_down(connection, connection.session->busy_until, frame.size, false);
  if (network_->options().is_rough && !payload.empty() && network_->random(2) == 0) {
    at_daemon(connection, arrival - Duration(network_->random(50000)), [this, &connection, frame] {
      deliver(connection, {Delivery::What::result_start, frame});
    });
  }
  at_daemon(connection, arrival, [this, &connection, frame, payload] {
    deliver(connection, {Delivery::What::result, frame, {}, {payload.begin(), payload.end()}});
    if (connection.session->reducer) connection.session->reducer->note_sent(connection.host, frame);
  });
}

void Daemons::answer_ping(Connection& connection) {
  const auto& reducer = connection.session->reducer;
  const Rank awaited = reducer ? reducer->awaited_host() : aggregation::kNoHost;
  tell(connection, {Delivery::What::pong, {.kind = Kind::pong, .number = awaited}});
}

void Daemons::refuse(Connection& connection, std::string_view reason) {
  connection.session = nullptr;
  if (std::exchange(connection.is_ended, true)) return;
  tell(connection, {.what = Delivery::What::closed, .reason = std::string(reason)});
}

void Daemons::end_session(Connection& connection, std::string_view reason) {
  if (connection.session == nullptr) return refuse(connection, reason);
  const auto ended = sessions_.extract(connection.session->key);
  for (Connection* host : ended.mapped()->hosts) {
    if (host != nullptr) refuse(*host, reason);
  }
}

}  // namespace sharp::sim
