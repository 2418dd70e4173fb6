#include "lane/shm/shm_lane.hpp"

#include <algorithm>
#include <new>

#include "lane/costs.hpp"

namespace sharp::shm {

static_assert(kShmCosts.eager_limit == SlotPool::kLargest);

ShmLane::ShmLane(Platform& platform, std::size_t segment_size)
    : Lane(LaneKind::shm, kShmCosts),
      segment_(platform, segment_size),
      header_(new(segment_.at(segment_.allocate(sizeof(SegmentHeader)))) SegmentHeader{}),
      slots_(segment_),
      heap_(platform),
      doorway_(platform.random() | 1) {}

Lane::Offer ShmLane::offer(const Contact& peer) {
  Peer& known = peer_at(peer.lane_address);
  if (known.linked) return Offer::already_linked;
  if (!known.outbox) {
    known.outbox = take_outbox();
    known.link.set_outbox(*new (segment_.at(*known.outbox)) Outbox{});
  }
  if (!known.offered) {
    known.offered =
        Doorway::send(peer.lane_address, {address(), *known.outbox}, segment_.file(), heap_.file());
  }
  return known.offered ? Offer::made : Offer::again;
}

std::size_t ShmLane::take_outbox() {
  if (spare_outboxes_.empty()) return segment_.allocate(sizeof(Outbox));
  const std::size_t outbox = spare_outboxes_.back();
  spare_outboxes_.pop_back();
  return outbox;
}

// A peer's segment lasts as long as somebody maps it.
void ShmLane::drop_departed() {
  for (auto entry = peers_.begin(); entry != peers_.end();) {
    auto& [address, peer] = *entry;
    if (peer.link.users > 0 || !Doorway::is_vacant(address)) {
      ++entry;
      continue;
    }
    if (peer.outbox) spare_outboxes_.push_back(*peer.outbox);
    peer.link.reclaim_slots();
    std::erase(links_, &peer.link);
    entry = peers_.erase(entry);
  }
}

void ShmLane::accept_offers() {
  try {
    while (const std::optional<Doorway::Visit> visit = doorway_.receive()) {
      ShmLink& link = peer_at(visit->greeting.sender).link;
      if (!link.has_inbox()) {
        link.set_inbox(Mapping(visit->segment), visit->greeting.outbox);
        link.map_heap(visit->heap);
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
  known.link.start();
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

void ShmLane::collect_loans() {
  bool awaits_writer = false;
  for (ShmLink* link : links_) {
    link->loans().collect();
    awaits_writer |= link->loans().awaits_end_of_reply();
  }
  if (awaits_writer) give_up_on_dead_writers();
}

// Nobody severs the link to one that had no lifeline.
void ShmLane::give_up_on_dead_writers() {
  for (auto& [address, peer] : peers_) {
    Loans& loans = peer.link.loans();
    if (loans.awaits_end_of_reply() && Doorway::is_vacant(address)) {
      loans.forget_reader();
      loans.collect();
    }
  }
}

void ShmLane::cancel(Completion& completion) {
  for (ShmLink* link : links_) link->loans().call_in(completion);
}

void ShmLane::find_recipients(const Completion& completion, std::vector<const Link*>& links) const {
  for (ShmLink* link : links_) {
    if (link->loans().pending_for(completion) != 0) links.push_back(link);
  }
}

bool ShmLane::wants_slots_back() const {
  return std::ranges::any_of(links_, &ShmLink::peer_is_starved);
}

bool ShmLane::publish(const ShmLink& to, Bytes payload, Payload novelty, SlotReference& reference) {
  if (novelty != Payload::same_as_last) {
    std::uint32_t slot = slots_.take(payload.size());
    if (slot == SlotPool::kNone) slot = find_slot(to, payload.size());
    if (slot == SlotPool::kNone) return false;
    const bool is_keepable = novelty == Payload::sole && slots_.make_keepable(slot);
    last_published_ = {static_cast<std::uint16_t>(slot),
                       is_keepable ? SlotReference::Terms::keepable : SlotReference::Terms::lent,
                       slots_.offset(slot)};
    copy_bytes(segment_.at(last_published_.offset), payload);
  }
  slots_.add_reader(last_published_.slot);
  reference = last_published_;
  return true;
}

// A peer that owes no slot can always have one, so those that have stopped reading block no other.
std::uint32_t ShmLane::find_slot(const ShmLink& to, std::size_t size) {
  for (ShmLink* link : links_) link->collect_slots();
  std::uint32_t slot = slots_.take(size);
  if (slot == SlotPool::kNone && (!to.owes_slots() || slots_.is_within_budget(size))) {
    slot = slots_.take_with_effort(size);
  }

  const std::uint32_t starved = slot == SlotPool::kNone ? 1 : 0;
  if (header_->starved.load(std::memory_order_relaxed) != starved) {
    header_->starved.store(starved, std::memory_order_relaxed);
  }
  return slot;
}

}  // namespace sharp::shm
