#include "lane/verbs/verbs_lane.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "lane/costs.hpp"

namespace sharp::verbs {
namespace {

// A lane's address is random, but for its link layer.
constexpr std::uint64_t kLinkLayerBits = 3;

}  // namespace

VerbsLane::VerbsLane(std::unique_ptr<Verbs> verbs, const Options& options,
                     const Surroundings& surroundings)
    : Lane(LaneKind::verbs, kVerbsCosts),
      verbs_(std::move(verbs)),
      accepts_strangers_(options.accepts_strangers),
      reachability_(rails_, *surroundings.platform),
      control_(surroundings.control_header),
      registry_(rails_, *surroundings.stable, surroundings.find_log, options.cache_bytes, counters_,
                *surroundings.tracer),
      exposures_(registry_, counters_),
      context_{
          .platform = surroundings.platform,
          .tracer = surroundings.tracer,
          .counters = &counters_,
          .rails = &rails_,
          .registry = &registry_,
          .exposures = &exposures_,
          .pool = &pool_,
          .control = &control_,
          .reader = &reader_,
          .drain = [this](Connection& connection) { drain(connection); },
          .address = (surroundings.platform->random() | (kLinkLayerBits + 1)) & ~kLinkLayerBits} {
  context_.reachability = &reachability_;
  context_.recovery_time = options.recovery_time;
  for (Port& port : choose_ports(*verbs_, options, surroundings.placement, &survey_)) {
    context_.platform->inform(
        fmt::format("the verbs lane uses {}, GID {}", port.name, port.gid.gid_index));
    context_.longest_request =
        std::min<std::size_t>(context_.longest_request, port.attr.max_msg_sz);
    rails_.emplace_back(*verbs_, std::move(port), options);
  }

  LinkSpeed speed{.host_megabits = survey_.host_rate};
  for (const Rail& rail : rails_) {
    if (rail.port().is_near) speed.endpoint_megabits += rail.port().rate();
  }
  set_speed(speed);

  // Slots for the usual number of short messages in flight. More are registered if needed.
  std::array<Lease, 16> slots;
  for (Lease& slot : slots) slot = registry_.staging(sizeof(Header), Role::source);
  context_.address |= rails_.front().port().attr.link_layer & kLinkLayerBits;
}

Lane::Connect VerbsLane::connect(const Contact& peer) {
  if (((peer.lane_address ^ context_.address) & kLinkLayerBits) != 0) {
    throw Error(Status::unreachable, "InfiniBand cannot reach RoCE");
  }
  return Connect::already_linked;
}

Link& VerbsLane::link(const Contact& peer) {
  VerbsLink& link = link_at(peer.lane_address, *peer.setup);
  link.set_peer_name(peer.name);
  return link;
}

std::string VerbsLane::devices() const {
  std::string names;
  for (const Rail& rail : rails_) names += (names.empty() ? "" : ",") + rail.port().name;
  return names;
}

void VerbsLane::describe(Findings& findings) {
  for (const Rail& rail : rails_) describe_port(rail.port(), findings);
  findings.insert(findings.end(), survey_.unused.begin(), survey_.unused.end());
  registry_.describe(findings);
}

void VerbsLane::on_control(Link& from, Bytes message) {
  if (message.size() != sizeof(Handshake)) return;
  const auto handshake = load<Handshake>(message.data());
  if (!accepts_strangers_) {
    const auto known = links_.find(handshake.sender);
    if (known == links_.end() || !known->second.is_set_up_by(from)) return;
  }
  link_at(handshake.sender, from).on_handshake(handshake);
  pool_.serve();
}

bool VerbsLane::poll(MessageSink& sink) {
  const bool moved = !pool_.is_empty() && reader_.read();
  // A queue that goes on failing is reported again, for the work that has come since.
  if (reader_.take_failure()) {
    throw Error(Status::io_error, "the verbs lane cannot read its completion queue");
  }
  context_.advance_scheduled();
  pool_.serve();
  control_.retry();
  return reader_.inbox().deliver_to(sink) || moved;
}

void VerbsLane::cancel(Completion& completion) {
  if (exposures_.cancel(completion)) context_.last_revocation = context_.platform->now();
  for (auto& [address, link] : links_) {
    if (link.has_work()) link.cancel(completion);
  }
}

void VerbsLane::find_recipients(const Completion& completion,
                                std::vector<const Link*>& links) const {
  for (const auto& [address, link] : links_) {
    if (link.has_work_for(completion)) links.push_back(&link);
  }
}

// This waits for the local device only, which takes microseconds. The count of what was received
// has to be final before the peer is told.
void VerbsLane::drain(Connection& connection) {
  connection.stop();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  while (!connection.is_drained()) {
    for (std::size_t rail = 0; rail < rails_.size(); ++rail) {
      for (const std::uint32_t number : verbs_->read_events(rails_[rail].port().device.get())) {
        if (Connection* owner = pool_.find(rail, number)) owner->last_receive_arrived(rail);
      }
    }
    if (!reader_.read() && std::chrono::steady_clock::now() > deadline) {
      connection.destroy_queue_pairs();
    }
  }
  while (reader_.read()) {
  }
}

}  // namespace sharp::verbs
