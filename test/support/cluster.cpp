#include "support/cluster.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <stdexcept>

#include "base/digest.hpp"
#include "engine/fault/liveness_socket.hpp"
#include "support/deadline.hpp"

namespace sharp::test {
namespace {

std::uint32_t element(Rank rank, std::size_t index, std::uint32_t salt) {
  return static_cast<std::uint32_t>(Digest().add(rank).value() * (index + salt + 1));
}

constexpr TransferCosts kWireCosts{.latency_ns = 5000,
                                   .message_ns = 1000,
                                   .byte_ps = 100,
                                   .eager_limit = 8 * KiB,
                                   .best_transfer = 8 * KiB,
                                   .max_transfer = 8 * KiB};

}  // namespace

Sum::Sum(Rank rank, std::size_t count, std::uint32_t seed)
    : salt(seed), input(count), output(count) {
  for (std::size_t i = 0; i < count; ++i) input[i] = element(rank, i, salt);
}

bool Sum::is_right(Rank ranks) const {
  std::uint32_t first = 0;
  for (Rank rank = 0; rank < ranks; ++rank) first += element(rank, 0, 0);
  for (std::size_t i = 0; i < output.size(); ++i) {
    if (output[i] != static_cast<std::uint32_t>(first * (i + salt + 1))) return false;
  }
  return done && status == Status::ok;
}

class Cluster::Wire final : public Lane, PayloadOwner {
 public:
  Wire(Cluster& cluster, Rank rank)
      : Lane(LaneKind::peer, kWireCosts), cluster_(&cluster), rank_(rank) {}
  ~Wire() override { cluster_->wires_[rank_] = nullptr; }

  Link& link(const Contact& peer) override { return link_to(static_cast<Rank>(peer.name)); }

  bool poll(MessageSink& sink) override {
    std::vector<Message>& waiting = (*cluster_)[rank_].in_flight;
    bool any = false;
    while (!waiting.empty() && cluster_->random_() % 4 != 0) {
      std::swap(waiting[cluster_->random_() % waiting.size()], waiting.back());
      Message message = waiting.back();
      waiting.pop_back();
      sink.deliver(message);
      any = true;
    }
    return any;
  }

 private:
  class WireLink final : public Link {
   public:
    WireLink(Wire& wire, Rank to) : Link(LaneKind::peer), wire_(&wire), to_(to) {}

    Status send(const Header& header, Bytes payload, SendHint /*hint*/,
                Completion& /*completion*/) override {
      Cluster& cluster = *wire_->cluster_;
      if (payload.size() > kWireCosts.eager_limit) return Status::exceeds_limit;
      if (cluster.random_() % 5 == 0) return Status::again;
      if (cluster.wires_[to_] == nullptr) return Status::ok;
      Link& back = cluster.wires_[to_]->link_to(wire_->rank_);
      Message message{header,         {}, static_cast<std::uint32_t>(payload.size()), &back, wire_,
                      payload.data(), 0};
      message.detach();
      cluster[to_].in_flight.push_back(message);
      ++cluster[wire_->rank_].wire_sends;
      return Status::ok;
    }

   private:
    Wire* wire_;
    Rank to_;
  };

  Link& link_to(Rank rank) { return links_.try_emplace(rank, *this, rank).first->second; }
  void release(const Message& /*message*/) noexcept override {}

  Cluster* cluster_;
  Rank rank_;
  std::map<Rank, WireLink> links_;
};

Cluster::Cluster(Rank size, const Prepare& prepare, std::uint64_t seed, const Equip& equip)
    : random_(seed), nodes_(size) {
  for (Rank rank = 0; rank < size; ++rank) {
    Node& node = nodes_[rank];
    Settings settings;
    if (prepare) prepare(rank, settings, node.platform);
    auto wire = std::make_unique<Wire>(*this, rank);
    wires_.push_back(wire.get());
    node.engine = std::make_unique<Engine>(
        node.platform, settings,
        open_lanes(node.platform, settings, node.stable, node.tracer, std::move(wire),
                   equip ? equip(node) : nullptr),
        std::make_unique<LivenessSocket>(node.platform, std::nullopt, std::nullopt),
        static_cast<Listener&>(*this));
  }
}

Cluster::~Cluster() {
  for (Node& node : nodes_) node.engine.reset();
  for (Node& node : nodes_) {
    for (Message& message : node.in_flight) message.release();
  }
}

Group& Cluster::start_join(Rank node, const std::vector<Rank>& members, Outcome& outcome) {
  std::vector<MemberAddress> addresses;
  addresses.reserve(members.size());
  for (const Rank member : members) addresses.push_back({member, member});
  const auto rank = static_cast<Rank>(std::ranges::find(members, node) - members.begin());
  return nodes_[node].engine->join(addresses, rank, {}, &outcome);
}

std::vector<Group*> Cluster::join(std::vector<Rank> members) {
  if (members.empty()) {
    members.resize(size());
    std::iota(members.begin(), members.end(), 0);
  }
  std::vector<Outcome> outcomes(members.size());
  std::vector<Group*> groups;
  for (std::size_t i = 0; i < members.size(); ++i) {
    groups.push_back(&start_join(members[i], members, outcomes[i]));
  }
  std::string failures;
  for (const Outcome& outcome : outcomes) {
    await(outcome);
    failures += outcome.text;
  }
  if (!failures.empty()) throw std::runtime_error(failures);
  return groups;
}

Sum& Cluster::prepare_sum(const Group& group, std::size_t count, std::uint32_t seed) {
  Sum& sum = sums_.emplace_back(group.rank(), count, seed);
  sum.call = {{Collective::allreduce, DataType::uint32, ReduceOp::sum, 0, count},
              kernels().find(DataType::uint32, ReduceOp::sum),
              group.rank(),
              group.plans().shape().size()};
  group.choose_plan(sum.call, false);
  return sum;
}

Sum& Cluster::start_sum(Rank node, Group& group, std::size_t count, std::uint32_t seed) {
  Sum& sum = prepare_sum(group, count, seed);
  const Request request = sum.call.bind(sum.input.data(), sum.output.data()).value();
  if (!nodes_[node].engine->submit(group, request, static_cast<Outcome*>(&sum), true)) {
    throw std::runtime_error("too many collectives");
  }
  return sum;
}

bool Cluster::sum_is_right(const std::vector<Group*>& groups, std::size_t count) {
  const auto seed = static_cast<std::uint32_t>(random_());
  std::vector<Sum*> sums;
  for (Rank rank = 0; rank < size(); ++rank) {
    sums.push_back(&start_sum(rank, *groups[rank], count, seed));
  }
  bool right = true;
  for (const Sum* sum : sums) {
    await(*sum);
    right &= sum->is_right(size());
  }
  sums_.erase(sums_.end() - size(), sums_.end());
  return right;
}

void Cluster::progress(std::size_t rounds) {
  for (std::size_t i = 0; i < rounds * size(); ++i) {
    const Node& node = nodes_[random_() % size()];
    if (!node.stopped) node.engine->progress();
  }
}

void Cluster::await(const Outcome& outcome) {
  poll_until(
      [&] {
        progress();
        for (Node& node : nodes_) node.platform.time += std::chrono::microseconds(10);
      },
      [&] { return outcome.done; });
}

void Cluster::on_finished(void* context, const Error* failure) noexcept {
  auto& outcome = *static_cast<Outcome*>(context);
  outcome.done = true;
  if (failure == nullptr) return;
  outcome.status = failure->status();
  outcome.text = failure->what();
}

}  // namespace sharp::test
