#include "lane/shm/shm_lane.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "lane/costs.hpp"

namespace sharp::shm {
namespace {

// A message that cannot be mapped stays where it is. Whoever needs it meets the same failure.
bool try_to_receive(ShmLink& link, Message& message) {
  try {
    return link.receive(message);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

static_assert(kShmCosts.eager_limit == SlotPool::kLargest);
static_assert(SlotPool::kLargest <= Windows::kLongestRange);

ShmLane::ShmLane(Platform& platform, std::size_t segment_size)
    : Lane(LaneKind::shm, kShmCosts),
      segment_(platform, segment_size),
      slots_(segment_),
      heap_(platform),
      doorway_(choose_address(platform)) {}

// The peers' heaps can take any amount of address space, which a process that has a limit needs for
// itself.
std::uint64_t ShmLane::choose_address(Platform& platform) {
  rlimit limit{};
  const bool is_unlimited = ::getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
  return (platform.random() & ~kTakesLoans) | 1 | (is_unlimited ? kTakesLoans : 0);
}

Lane::Offer ShmLane::offer(const Contact& peer) {
  Peer& known = peer_at(peer.lane_address);
  if (known.is_linked || !peer.needs_proof) return Offer::already_linked;
  // A process that has only its spare descriptors left does better on another lane.
  if (!Descriptor(::fcntl(segment_.file().get(), F_DUPFD_CLOEXEC, 0))) {
    throw system_error("cannot open a socket to pass shared memory", errno);
  }
  const Doorway::Delivery delivery = known.link.greet();
  if (delivery == Doorway::Delivery::refused) {
    throw Error(Status::unreachable, "cannot reach a process that should be on this host");
  }
  return delivery == Doorway::Delivery::made ? Offer::made : Offer::again;
}

Link& ShmLane::link(const Contact& peer) {
  Peer& known = peer_at(peer.lane_address);
  if (!known.is_linked && peer.needs_proof) {
    accept_greetings();
    known.link.open_inbox();
  }
  known.is_linked = true;
  return known.link;
}

Segment::Piece ShmLane::take_outbox() {
  if (connected_.size() == connected_.capacity()) connected_.reserve(2 * connected_.size() + 1);
  if (spare_outboxes_.empty()) return segment_.allocate(sizeof(Outbox));
  const Segment::Piece outbox = spare_outboxes_.back();
  spare_outboxes_.pop_back();
  return outbox;
}

Doorway::Delivery ShmLane::send_greeting(std::uint64_t to, Segment::Piece outbox) {
  const SpareDescriptors::Release release(spare_descriptors_);
  return Doorway::send(to, {address(), outbox.offset}, segment_.file(), heap_.file());
}

void ShmLane::accept_greetings() {
  if (!doorway_.has_visitors()) return;
  std::vector<ShmLink*> greeters;
  {
    const SpareDescriptors::Release release(spare_descriptors_);
    doorway_.receive([&](const Doorway::Visit& visit) {
      greeters.emplace_back(&peer_at(visit.greeting.sender).link)->accept(visit);
    });
  }
  for (ShmLink* link : greeters) link->open_inbox();
}

// A greeting that cannot be taken in stays where it is. Whoever needs it meets the same failure.
void ShmLane::accept_offers() {
  try {
    accept_greetings();
  } catch (const Error&) {  // NOLINT(*-empty-catch)
  }
}

void ShmLane::release_unused() {
  for (ShmLink* link : connected_) link->unmap_if_unused();
}

// A peer's segment lasts as long as somebody maps it.
void ShmLane::drop_departed() {
  for (auto entry = peers_.begin(); entry != peers_.end();) {
    ShmLink& link = entry->second.link;
    if (link.users > 0 || !Doorway::is_vacant(link.address())) {
      ++entry;
      continue;
    }
    if (const auto found = std::ranges::find(connected_, &link); found != connected_.end()) {
      spare_outboxes_.push_back(link.close());
      connected_.erase(found);
    }
    entry = peers_.erase(entry);
  }
}

bool ShmLane::poll(MessageSink& sink) {
  bool any = false;
  std::size_t inboxes = 0;
  for (ShmLink* link : connected_) {
    if (!link->has_inbox()) continue;
    ++inboxes;
    Message message;
    for (std::size_t i = 0; i < kCells && try_to_receive(*link, message); ++i) {
      sink.deliver(message);
      any = true;
    }
  }
  if (inboxes < peers_.size()) accept_offers();
  return any;
}

void ShmLane::collect_loans() {
  for (std::size_t i = 0; i < connected_.size(); ++i) {  // NOLINT(*-loop-convert): it may grow.
    ShmLink& link = *connected_[i];
    Loans& loans = link.loans();
    if (loans.are_out() && !link.has_inbox()) link.await_inbox();
    loans.collect();
    // Nobody severs the link to a writer that had no lifeline.
    if (loans.awaits_end_of_reply() && Doorway::is_vacant(link.address())) {
      loans.forget_reader();
      loans.collect();
    }
  }
}

void ShmLane::cancel(Completion& completion) {
  for (ShmLink* link : connected_) link->loans().call_in(completion);
}

void ShmLane::find_recipients(const Completion& completion, std::vector<const Link*>& links) const {
  for (ShmLink* link : connected_) {
    if (link->loans().pending_for(completion) != 0) links.push_back(link);
  }
}

bool ShmLane::wants_slots_back() const {
  return std::ranges::any_of(connected_, &ShmLink::peer_is_starved);
}

bool ShmLane::publish(const SlotAccount& reader, Bytes payload, Payload novelty,
                      SlotReference& reference) {
  if (novelty != Payload::same_as_last) {
    std::uint32_t slot = slots_.take(payload.size());
    if (slot == SlotPool::kNone) slot = find_slot(reader, payload.size());
    if (slot == SlotPool::kNone) return false;
    const bool is_keepable = novelty == Payload::sole && slots_.make_keepable(slot);
    const Segment::Piece place = slots_.place_of(slot);
    last_published_ = {static_cast<std::uint16_t>(slot),
                       is_keepable ? SlotReference::Terms::keepable : SlotReference::Terms::lent,
                       place.offset};
    copy_bytes(place.memory, payload);
  }
  slots_.add_reader(last_published_.slot);
  reference = last_published_;
  return true;
}

// A peer that owes no slot can always have one, so those that have stopped reading block no other.
std::uint32_t ShmLane::find_slot(const SlotAccount& reader, std::size_t size) {
  for (ShmLink* link : connected_) link->collect_slots();
  std::uint32_t slot = slots_.take(size);
  if (slot == SlotPool::kNone && (!reader.peer_owes_slots() || slots_.is_within_budget(size))) {
    slot = slots_.take_with_effort(size);
  }

  const bool is_starved = slot == SlotPool::kNone;
  if (std::exchange(is_starved_, is_starved) || is_starved) {
    for (ShmLink* link : connected_) link->set_starved(is_starved);
  }
  return slot;
}

}  // namespace sharp::shm
