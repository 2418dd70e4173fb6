#include "lane/shm/shm_lane.hpp"

#include <algorithm>
#include <utility>

#include "lane/costs.hpp"

namespace sharp::shm {
namespace {

// A message that cannot be mapped stays queued. The receive that needs it reports the failure.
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

ShmLane::ShmLane(Platform& platform, std::size_t segment_size, const CopyOptions& copying)
    : Lane(LaneKind::shm, kShmCosts),
      platform_(&platform),
      segment_(platform, segment_size),
      slots_(segment_),
      short_writer_(platform, copying.may_stream),
      long_writer_(platform, copying.may_stream),
      heap_(platform),
      window_budget_(heap_),
      // Mapping a window briefly takes address space for the whole file up to it, so a process
      // under ulimit -v tells its peers that it does not map their heaps.
      socket_((platform.random() & ~kMapsHeaps) | 1 |
              (window_budget_.has_limit() ? 0 : kMapsHeaps)),
      cross_memory_(platform, copying.single_copy, socket_.address()) {}

Lane::Connect ShmLane::connect(const Contact& peer) {
  Peer& known = peer_at(peer.lane_address);
  if (known.is_linked || !peer.needs_proof) return Connect::already_linked;
  // A process that has only its spare descriptors left does better on another lane.
  if (!Descriptor(::fcntl(segment_.file().get(), F_DUPFD_CLOEXEC, 0))) {
    throw system_error("cannot open a socket to pass shared memory", errno);
  }
  const DescriptorSocket::Delivery delivery = known.link.send_handshake();
  if (delivery == DescriptorSocket::Delivery::refused) {
    throw Error(Status::unreachable, "cannot reach a process that should be on this host");
  }
  return delivery == DescriptorSocket::Delivery::made ? Connect::made : Connect::again;
}

Link& ShmLane::link(const Contact& peer) {
  Peer& known = peer_at(peer.lane_address);
  if (!known.is_linked && peer.needs_proof) accept_handshakes();
  known.is_linked = true;
  if (peer.needs_proof && known.link.has_inbox() && !known.link.probe_single_copy()) {
    cross_memory_.turn_off("another process of this host cannot be found by its id");
  }
  return known.link;
}

void ShmLane::describe(Findings& findings) {
  Finding single_copy = cross_memory_.describe();
  if (window_budget_.has_limit()) {
    if (!cross_memory_.is_on()) single_copy.value = "no";
    single_copy.why += "; but under ulimit -v, other ranks' shared buffers are not mapped";
  }
  findings.push_back(std::move(single_copy));
}

Segment::Piece ShmLane::take_outbox() {
  if (spare_outboxes_.empty()) {
    return window_budget_.with_room([&] { return segment_.allocate(sizeof(Outbox)); });
  }
  const Segment::Piece outbox = spare_outboxes_.back();
  spare_outboxes_.pop_back();
  return outbox;
}

DescriptorSocket::Delivery ShmLane::pass_descriptors(std::uint64_t to, Segment::Piece outbox) {
  const SpareDescriptors::Release release(spare_descriptors_);
  const DescriptorSocket::Delivery delivery =
      DescriptorSocket::send(to, {address(), outbox.offset}, segment_.file(), heap_.file());
  if (delivery != DescriptorSocket::Delivery::again) {
    handshakes_blocked_since_.reset();
  } else if (!handshakes_blocked_since_) {
    handshakes_blocked_since_ = platform_->now();
  } else if (platform_->now() - *handshakes_blocked_since_ > std::chrono::seconds(10)) {
    handshakes_blocked_since_ = Time::max();
    platform_->warn(
        "shared memory cannot be passed until ranks that are late have taken in the descriptors "
        "that are in flight to them (raise ulimit -n)");
  }
  return delivery;
}

void ShmLane::accept_handshakes() {
  if (!socket_.has_pending()) return;
  const SpareDescriptors::Release release(spare_descriptors_);
  socket_.receive([&](const DescriptorSocket::Received& received) {
    peer_at(received.handshake.sender).link.accept(received);
  });
}

// A handshake that cannot be accepted stays queued. The link that needs it reports the failure.
void ShmLane::accept_connections() {
  try {
    accept_handshakes();
  } catch (const Error&) {  // NOLINT(*-empty-catch)
  }
}

// A peer's segment lasts as long as somebody maps it.
void ShmLane::drop_departed() {
  for (auto entry = peers_.begin(); entry != peers_.end();) {
    ShmLink& link = entry->second.link;
    if (link.users > 0 || !DescriptorSocket::is_vacant(link.address())) {
      ++entry;
      continue;
    }
    if (const auto found = std::ranges::find(connected_, &link); found != connected_.end()) {
      if (const std::optional<Segment::Piece> outbox = link.close()) {
        spare_outboxes_.push_back(*outbox);
      }
      connected_.erase(found);
      std::erase(lending_, &link);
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
  collect_references();  // A reader may be waiting for a payload to be staged.
  if (inboxes < peers_.size()) accept_connections();
  return any;
}

void ShmLane::collect_references() {
  for (std::size_t i = lending_.size(); i-- > 0;) {
    if (lending_[i]->collect_references()) continue;
    lending_[i] = lending_.back();
    lending_.pop_back();
  }
}

void ShmLane::cancel(Completion& completion) {
  for (ShmLink* link : lending_) link->references().revoke(completion);
}

void ShmLane::find_recipients(const Completion& completion, std::vector<const Link*>& links) const {
  for (ShmLink* link : lending_) {
    if (link->references().pending_for(completion) != 0) links.push_back(link);
  }
}

bool ShmLane::wants_slots_back() const {
  return std::ranges::any_of(connected_, &ShmLink::peer_is_starved);
}

bool ShmLane::publish(const SlotAccount& reader, Bytes payload, SendHint hint,
                      SlotReference& reference) {
  if (hint != SendHint::same_as_last) {
    std::uint32_t slot = slots_.take(payload.size());
    if (slot == SlotPool::kNone) slot = find_slot(reader, payload.size());
    if (slot == SlotPool::kNone) return false;
    const bool is_keepable = hint == SendHint::single_reader && slots_.make_keepable(slot);
    const Segment::Piece place = slots_.place_of(slot);
    last_published_ = {
        static_cast<std::uint16_t>(slot),
        is_keepable ? SlotReference::Terms::keepable : SlotReference::Terms::must_return,
        place.offset};
    writer_for(payload.size()).write(place.memory, payload);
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
    window_budget_.keep_headroom();
    slot = slots_.take_with_effort(size);
  }

  const bool is_starved = slot == SlotPool::kNone;
  if (std::exchange(is_starved_, is_starved) || is_starved) {
    for (ShmLink* link : connected_) link->set_starved(is_starved);
  }
  return slot;
}

}  // namespace sharp::shm
