#include "lane/verbs/verbs_lane.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <span>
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
      control_(surroundings.control_header),
      inbox_(kEagerLimit, Rail::kReceiveSlots),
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
          .drain = [this](Connection& connection) { drain(connection); },
          .address = (surroundings.platform->random() | (kLinkLayerBits + 1)) & ~kLinkLayerBits},
      pool_(context_, options.max_connections) {
  for (Port& port : choose_ports(*verbs_, options)) {
    context_.platform->inform(
        fmt::format("the verbs lane uses {}, GID {}", port.name, port.gid.gid_index));
    context_.longest_request =
        std::min<std::size_t>(context_.longest_request, port.attr.max_msg_sz);
    rails_.emplace_back(*verbs_, std::move(port), options.max_connections);
  }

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

void VerbsLane::on_control(Link& from, Bytes message) {
  if (message.size() != sizeof(Handshake)) return;
  const auto handshake = load<Handshake>(message.data());
  link_at(handshake.sender, from).on_handshake(handshake);
  pool_.serve();
}

bool VerbsLane::poll(MessageSink& sink) {
  const bool moved = !pool_.is_empty() && read_completions();
  // A queue that goes on failing is reported again, for the work that has come since.
  if (std::exchange(cq_has_failed_, false)) {
    throw Error(Status::io_error, "the verbs lane cannot read its completion queue");
  }
  // Advancing one link may add it, or another, to the list.
  for (std::size_t i = 0; i < context_.scheduled.size();) {
    if (context_.scheduled[i]->advance()) {
      ++i;
    } else {
      context_.scheduled.erase(context_.scheduled.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  pool_.serve();
  control_.retry();
  return inbox_.deliver_to(sink) || moved;
}

void VerbsLane::cancel(Completion& completion) {
  if (exposures_.cancel(completion)) context_.last_revocation = context_.platform->now();
  // This cannot grow the list: a link schedules only itself, and is in it already.
  for (VerbsLink* link : context_.scheduled) link->cancel(completion);
}

void VerbsLane::find_recipients(const Completion& completion,
                                std::vector<const Link*>& links) const {
  for (const VerbsLink* link : context_.scheduled) {
    if (link->has_work_for(completion)) links.push_back(link);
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
    if (!read_completions() && std::chrono::steady_clock::now() > deadline) {
      connection.destroy_queue_pairs();
    }
  }
  while (read_completions()) {
  }
}

bool VerbsLane::read_completions() {
  bool any = false;
  for (std::size_t rail = 0; rail < rails_.size(); ++rail) {
    std::array<ibv_wc, 16> batch;
    const int count = verbs_->poll_cq(rails_[rail].cq(), batch.size(), batch.data());
    cq_has_failed_ |= count < 0;
    for (const ibv_wc& completion :
         std::span(batch).first(static_cast<std::size_t>(std::max(count, 0)))) {
      any = true;
      Connection* connection = pool_.find(rail, completion.qp_num);
      VerbsLink* link = connection != nullptr ? connection->holder : nullptr;
      if ((completion.wr_id & Rail::kReceiveBit) != 0) {
        on_receive(rail, completion, link);
      } else if (link != nullptr && completion.wr_id == Connection::kMarker) {
        connection->marker_arrived();
      } else if (link != nullptr) {
        link->on_sent(rail, completion);
        if (completion.status != IBV_WC_SUCCESS) context_.schedule(*link);
      }
    }
    rails_[rail].replenish();
  }
  return any;
}

// A receive that fails needs no action: its sender sees an error too.
void VerbsLane::on_receive(std::size_t rail, const ibv_wc& completion, VerbsLink* from) {
  rails_[rail].mark_consumed(completion.wr_id);
  if (from == nullptr || completion.status != IBV_WC_SUCCESS) return;
  from->on_received(rail);

  if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
    exposures_.count(*from, completion.imm_data, completion.byte_len);
  } else if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    exposures_.decline(*from, completion.imm_data);
  } else if (completion.byte_len >= sizeof(Header) && completion.byte_len <= kSlotSize) {
    // A copy, so that messages which come early never starve the shared queue.
    const Bytes frame = rails_[rail].slot(completion.wr_id).first(completion.byte_len);
    const std::uint32_t slot = inbox_.take_slot();
    const MutableBytes payload = inbox_.memory(slot).first(frame.size() - sizeof(Header));
    copy_bytes(payload.data(), frame.subspan(sizeof(Header)));
    if (payload.size() > kShortLimit) counters_.copied_bytes += payload.size();
    inbox_.push(*from, load<Header>(frame.data()), payload, slot);
  }
}

}  // namespace sharp::verbs
