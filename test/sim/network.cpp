#include "sim/network.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include "aggregation/options.hpp"
#include "engine/exec/offload/team_vote.hpp"
#include "engine/proto/envelope.hpp"
#include "lane/costs.hpp"
#include "support/scarcity.hpp"

namespace sharp::sim {

using namespace std::chrono_literals;
using test::ScarcityScope;

class Network::SimLane final : public Lane, PayloadOwner {
 public:
  SimLane(Network& network, Rank node, LaneKind kind)
      : Lane(kind, kind == LaneKind::shm ? kShmCosts : network.options_.remote),
        network_(&network),
        node_(node) {
    network.lane_of(node, kind) = this;
  }

  ~SimLane() override {
    network_->lane_of(node_, kind()) = nullptr;
    for (Message& message : arrived_) message.release();
  }

  Link& link(const Contact& peer) override { return link_to(static_cast<Rank>(peer.name)); }

  bool poll(MessageSink& sink) override {
    const bool any = !arrived_.empty();
    while (!arrived_.empty()) {
      Message message = arrived_.front();
      arrived_.pop_front();
      network_->charge(node_, 1000 * costs().message_ns + message.size * costs().byte_ps);
      sink.deliver(message);
    }
    return any;
  }

  // Like most lanes, it cannot take a put back.
  void cancel(Completion& completion) override {
    end_transfers(Status::canceled, [&](const Transfer& transfer) {
      return transfer.completion == &completion && transfer.kind != Transfer::Kind::put;
    });
  }

  void find_recipients(const Completion& completion,
                       std::vector<const Link*>& links) const override {
    for (const auto& [id, transfer] : transfers_) {
      if (transfer.completion == &completion) links.push_back(transfer.link);
    }
  }

  void take(const Packet& packet, std::size_t size) {
    static const std::vector<std::byte> zeros(kShmCosts.eager_limit);
    const bool is_hollow = packet.payload.size() < size;
    Message message{packet.header,
                    {},
                    static_cast<std::uint32_t>(size),
                    &link_to(packet.from),
                    this,
                    is_hollow ? zeros.data() : packet.payload.data(),
                    0};
    if (!is_hollow) message.detach();
    arrived_.push_back(message);
  }

 private:
  class SimLink final : public Link {
   public:
    SimLink(SimLane& lane, Rank to) : Link(lane.kind()), to_(to), lane_(&lane) {}

    Status send(const Header& header, Bytes payload, SendHint hint,
                Completion& completion) override {
      return lane_->send(*this, header, payload, hint, completion);
    }
    Status expose(MutableBytes buffer, Completion& completion, ClearToSend& cts) override {
      cts = {{lane_->open({Transfer::Kind::exposure, this, &completion, buffer})}};
      return Status::ok;
    }
    Status put(const ClearToSend& cts, Bytes data, Completion& completion) override {
      return lane_->put(*this, cts.words[0], data, &completion);
    }
    void decline(const ClearToSend& cts) override { lane_->put(*this, cts.words[0], {}, nullptr); }
    void abort(Loss /*loss*/) override {
      lane_->end_transfers(Status::unreachable,
                           [&](const Transfer& transfer) { return transfer.link == this; });
    }

    Rank to() const { return to_; }

    mutable Time last_arrival{};

   private:
    Rank to_;
    SimLane* lane_;
  };

  struct Transfer {
    enum class Kind : std::uint8_t { message, put, exposure };

    Kind kind;
    const SimLink* link;
    Completion* completion;
    MutableBytes buffer{};
  };

  SimLink& link_to(Rank node) {
    const ScarcityScope plenty(false);
    while (links_.size() <= node) links_.emplace_back(*this, static_cast<Rank>(links_.size()));
    return links_[node];
  }

  bool pushes_back() {
    if (!network_->options_.is_rough || network_->random(8) != 0) return false;
    network_->wake_(node_, network_->now(node_) + Duration(network_->random(20000)));
    return true;
  }

  // Providers differ in what they make of a peer that is gone, so each seed has one of three ways.
  Status send(const SimLink& link, const Header& header, Bytes payload, SendHint hint,
              Completion& completion) {
    const ScarcityScope plenty(false);
    Network& network = *network_;
    if (payload.size() > costs().eager_limit) return Status::exceeds_limit;
    const bool is_gone = network[link.to()].is_gone && kind() != LaneKind::shm;
    if (pushes_back() || (is_gone && network.options_.seed % 3 == 0)) return Status::again;

    Time arrival = network.transmit(*this, node_, payload.size(), hint);
    if (capabilities().in_order) arrival = link.last_arrival = std::max(arrival, link.last_arrival);
    const bool fails = is_gone && network.options_.seed % 3 == 1;
    if (fails || (network.options_.is_rough && kind() != LaneKind::shm && network.random(2) == 0)) {
      end_at(arrival, open({Transfer::Kind::message, &link, &completion}),
             fails ? Status::unreachable : Status::ok);
    }

    Packet packet{kind(), node_, link.to(), header, {}};
    // A team's vote looks like data.
    const bool may_be_vote = network.options_.aggregators > 0 &&
                             payload.size() <= aggregation::kMostAggregators * sizeof(Ballot);
    const bool is_hollow = network.options_.is_hollow && !may_be_vote &&
                           std::bit_cast<Envelope>(header).kind() == MessageKind::data;
    if (!is_hollow) packet.payload.assign(payload.begin(), payload.end());
    if (network.tap) network.tap(packet);
    const std::size_t size = is_hollow ? payload.size() : packet.payload.size();
    network.at(arrival,
               [&network, sent = std::move(packet), size] { network.deliver(sent, size); });
    return Status::ok;
  }

  // The data is read only when it lands, so a buffer that is handed back too soon gives itself
  // away.
  Status put(const SimLink& link, std::uint64_t cts, Bytes data, Completion* completion) {
    const ScarcityScope plenty(false);
    if (completion != nullptr && pushes_back()) return Status::again;
    const std::uint64_t id =
        completion != nullptr ? open({Transfer::Kind::put, &link, completion}) : 0;
    Network& network = *network_;
    network.at(network.transmit(*this, node_, data.size(), SendHint::fresh),
               [=, this, &network, from = node_, to = link.to(), kind = kind()] {
                 if (network[from].is_gone || network.is_parted(from, to)) return;
                 if (id != 0 && !transfers_.contains(id)) return;
                 if (!network[to].is_gone) network.lane_of(to, kind)->land(from, cts, data);
                 if (!network[to].is_gone || network.options_.seed % 3 != 0) {
                   end(id, network[to].is_gone ? Status::unreachable : Status::ok);
                 }
               });
    return Status::ok;
  }

  void land(Rank from, std::uint64_t cts, Bytes data) {
    const auto found = transfers_.find(cts);
    if (found == transfers_.end() || found->second.kind != Transfer::Kind::exposure ||
        found->second.link->to() != from) {
      return;
    }
    const bool fits = data.size() == found->second.buffer.size();
    if (fits && !network_->options_.is_hollow) copy_bytes(found->second.buffer.data(), data);
    end(cts, fits ? Status::ok : Status::canceled);
  }

  std::uint64_t open(const Transfer& transfer) {
    const ScarcityScope plenty(false);
    ++transfer.completion->pending;
    if (transfer.kind != Transfer::Kind::message) ++(*network_)[node_].open_transfers;
    transfers_.emplace(++last_transfer_, transfer);
    return last_transfer_;
  }

  void end_at(Time time, std::uint64_t id, Status status) {
    network_->at(time, [=, this, network = network_, node = node_] {
      if (!(*network)[node].is_gone) end(id, status);
    });
  }

  void end(std::uint64_t id, Status status) {
    const ScarcityScope plenty(false);
    const auto ended = transfers_.extract(id);
    if (ended.empty()) return;
    ended.mapped().completion->finish(status, ended.mapped().link);
    if (ended.mapped().kind != Transfer::Kind::message) --(*network_)[node_].open_transfers;
    network_->wake_(node_, network_->now());
  }

  void end_transfers(Status status, const std::function<bool(const Transfer&)>& is_meant) {
    for (auto next = transfers_.begin(); next != transfers_.end();) {
      if (const auto& [id, transfer] = *next++; is_meant(transfer)) end(id, status);
    }
  }

  void release(const Message& /*message*/) noexcept override {}

  Network* network_;
  Rank node_;
  std::deque<SimLink> links_;
  std::deque<Message> arrived_;
  std::map<std::uint64_t, Transfer> transfers_;
  std::uint64_t last_transfer_ = 0;
};

class Network::SimLiveness final : public Liveness {
 public:
  SimLiveness(Network& network, Rank node) : network_(&network), node_(node) {}

  LivenessAddress address() const override {
    LivenessAddress own;
    copy_bytes(own.host.data(), bytes_of(node_ + 1));
    return own;
  }

  PeerState probe(const LivenessAddress& other, Time /*now*/) override {
    Network& network = *network_;
    const Rank node = load<Rank>(other.host.data()) - 1;
    if (node >= network.stations_.size()) return PeerState::unknown;
    if (!network.is_parted(node_, node)) {
      return network[node].is_gone ? PeerState::gone : PeerState::unknown;
    }
    return network.now() - network.cut_at_.begin()->second >= kCutoff ? PeerState::cut_off
                                                                      : PeerState::unknown;
  }

 private:
  Network* network_;
  Rank node_;
};

Network::Network(NetworkOptions options, std::function<void(Rank, Time)> wake)
    : options_(std::move(options)),
      wake_(std::move(wake)),
      random_(options_.seed),
      ports_(std::ranges::max(options_.hosts) + 1),
      lanes_(options_.hosts.size() * kMaxLaneKinds) {
  for (const std::uint64_t host : options_.hosts) stations_.push_back({.host = host});
}

Network::~Network() = default;

std::unique_ptr<Lane> Network::make_lane(Rank node, LaneKind kind) {
  return std::make_unique<SimLane>(*this, node, kind);
}

std::unique_ptr<Liveness> Network::make_liveness(Rank node) {
  return std::make_unique<SimLiveness>(*this, node);
}

void Network::charge(Rank node, std::uint64_t picoseconds) {
  stations_[node].busy_until = now(node) + Duration(picoseconds / 1000);
}

void Network::at(Time time, std::function<void()> event) {
  const ScarcityScope plenty(false);
  events_.emplace(std::max(time, now_), std::move(event));
}

bool Network::step(Time limit) {
  if (events_.empty() || events_.begin()->first > limit) {
    now_ = std::max(now_, limit);
    return false;
  }
  const auto event = events_.extract(events_.begin());
  now_ = event.key();
  event.mapped()();
  return true;
}

bool Network::is_parted(Rank a, Rank b) const {
  return stations_[a].host != stations_[b].host &&
         (cut_at_.contains(stations_[a].host) || cut_at_.contains(stations_[b].host));
}

Time Network::transmit(const Lane& lane, Rank from, std::size_t bytes, SendHint hint) {
  const TransferCosts& costs = lane.costs();
  const bool is_shared = hint == SendHint::same_as_last && costs.shares_writes;
  const std::uint64_t carrying = is_shared ? 0 : bytes * costs.port_ps();
  charge(from, 1000 * costs.message_ns + (lane.kind() == LaneKind::shm ? carrying : 0));
  const Time departure =
      lane.kind() == LaneKind::shm ? now(from) : pass_port(from, bytes, carrying);
  return departure + travel_time(costs);
}

Time Network::pass_port(Rank node, std::size_t bytes, std::uint64_t picoseconds) {
  Port& port = ports_[stations_[node].host];
  port.bytes += bytes;
  return port.busy_until = std::max(port.busy_until, now(node)) + Duration(picoseconds / 1000);
}

Duration Network::travel_time(const TransferCosts& costs) {
  // Mostly a little, now and then as long as a retransmission.
  const std::uint64_t longest = !options_.is_rough ? 1 : random(500) == 0 ? 200'000'000 : 50'000;
  return Duration(costs.latency_ns + random(longest));
}

void Network::inject(Packet packet, Duration delay) {
  at(now_ + delay, [this, sent = std::move(packet)] { deliver(sent, sent.payload.size()); });
}

void Network::deliver(const Packet& packet, std::size_t size) {
  if (stations_[packet.to].is_gone || is_parted(packet.from, packet.to)) return;
  fingerprint_.add(nanoseconds(now_)).add(packet.to).add(bytes_of(packet.header)).add(size);
  lane_of(packet.to, packet.lane)->take(packet, size);
  wake_(packet.to, now_);
}

}  // namespace sharp::sim
