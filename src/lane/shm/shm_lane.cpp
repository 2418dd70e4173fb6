#include "lane/shm/shm_lane.hpp"

#include <algorithm>
#include <new>

namespace sharp::shm {
namespace {

constexpr LaneCosts kCosts{.latency_ns = 150,
                           .message_ns = 15,
                           .byte_ps = 25,
                           .shares_writes = true,
                           .eager_limit = SlotPool::kLargest,
                           // The chunks in flight, as input, slot and output, should fit in L2.
                           .best_transfer = 64 * KiB,
                           .max_transfer = SlotPool::kLargest};

}  // namespace

ShmLane::ShmLane(Platform& platform, std::size_t segment_size)
    : Lane(LaneKind::shm, kCosts),
      segment_(platform, segment_size),
      header_(new(segment_.at(segment_.allocate(sizeof(SegmentHeader)))) SegmentHeader{}),
      slots_(segment_),
      doorway_(platform.random() | 1) {}

Lane::Offer ShmLane::offer(const Contact& peer) {
  Peer& known = peer_at(peer.lane_address);
  if (known.linked) return Offer::already_linked;
  if (!known.outbox) {
    known.outbox = segment_.allocate(sizeof(Outbox));
    known.link.set_outbox(*new (segment_.at(*known.outbox)) Outbox{});
  }
  if (!known.offered) {
    known.offered = Doorway::send(peer.lane_address, {address(), *known.outbox}, segment_.file());
  }
  return known.offered ? Offer::made : Offer::again;
}

void ShmLane::accept_offers() {
  try {
    while (const std::optional<Doorway::Visit> visit = doorway_.receive()) {
      ShmLink& link = peer_at(visit->greeting.sender).link;
      if (!link.has_inbox()) {
        link.set_inbox(Mapping(visit->segment, Mapping::Access::read), visit->greeting.outbox);
      }
    }
  } catch (const Error& failure) {
    accept_failure_ = failure;
  }
}

Link& ShmLane::link(const Contact& peer) {
  Peer& known = peer_at(peer.lane_address);
  if (known.linked) return known.link;
  if (!known.link.has_inbox()) accept_offers();
  if (!known.offered || !known.link.has_inbox()) {
    throw accept_failure_.value_or(
        Error(Status::unreachable, "a peer's shared memory has not arrived"));
  }
  links_.push_back(&known.link);
  known.linked = true;
  return known.link;
}

bool ShmLane::poll(MessageSink& sink) {
  bool any = false;
  for (ShmLink* link : links_) {
    Message message;
    for (std::size_t i = 0; i < kCells && link->receive(message); ++i) {
      sink.deliver(message);
      any = true;
    }
  }
  return any;
}

bool ShmLane::wants_slots_back() const {
  return std::ranges::any_of(links_, &ShmLink::peer_is_starved);
}

bool ShmLane::publish(Bytes payload, Payload novelty, SlotReference& reference) {
  if (novelty == Payload::fresh) {
    std::uint32_t slot = slots_.take(payload.size());
    if (slot == SlotPool::kNone) slot = find_slot(payload.size());
    if (slot == SlotPool::kNone) return false;
    last_published_ = {slot, slots_.offset(slot)};
    copy_bytes(segment_.at(last_published_.offset), payload);
  }
  slots_.add_reader(last_published_.slot);
  reference = last_published_;
  return true;
}

std::uint32_t ShmLane::find_slot(std::size_t size) {
  for (ShmLink* link : links_) link->collect_slots(slots_);
  std::uint32_t slot = slots_.take(size);
  if (slot == SlotPool::kNone) slot = slots_.take_with_effort(size);

  const std::uint32_t starved = slot == SlotPool::kNone ? 1 : 0;
  if (header_->starved.load(std::memory_order_relaxed) != starved) {
    header_->starved.store(starved, std::memory_order_relaxed);
  }
  return slot;
}

}  // namespace sharp::shm
