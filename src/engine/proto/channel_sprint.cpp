// The calls of a Channel that only a Sprint makes. They go straight to the shared-memory link.

#include <bit>

#include "engine/proto/channel.hpp"
#include "lane/shm/shm_link.hpp"

namespace sharp {

bool Channel::send_at_once(Rank to, Bytes payload, SendHint hint, std::uint32_t polls) {
  Member& member = members_[to];
  Flow& flow = member.flows[0];
  auto& via = static_cast<shm::ShmLink&>(*member.link);
  if (flow.credits == 0) [[unlikely]] {
    const shm::Cell* cell = via.peek(polls);
    if (cell == nullptr || !take_credit(to, cell->header)) return false;
  }
  if (via.send(data_envelope(member, 0).header(), payload, hint) != Status::ok) return false;
  note_sent(flow);
  tracer().count(LaneKind::shm, Direction::send, payload.size());
  return true;
}

const std::byte* Channel::peek(Rank from, std::size_t size, std::uint32_t polls) {
  const Flow& flow = members_[from].flows[0];
  if (flow.owed >= kWindow) return nullptr;  // The sender is waiting for a credit.
  const auto& via = static_cast<const shm::ShmLink&>(*members_[from].link);
  const std::uint32_t route = Envelope::route(from, 0, MessageKind::data, flow.received);
  const std::uint64_t signature = signature_.on_message(0, flow.received);
  while (const shm::Cell* cell = via.peek(polls)) {
    const auto envelope = std::bit_cast<Envelope>(cell->header);
    if (envelope.signature == signature && envelope.group == id_ && envelope.route() == route &&
        cell->size == size) [[likely]] {
      return via.payload_of(*cell, size);
    }
    if (!take_credit(from, cell->header)) break;
  }
  return nullptr;
}

void Channel::consume(Rank from, std::size_t size) {
  Flow& flow = members_[from].flows[0];
  auto& via = static_cast<shm::ShmLink&>(*members_[from].link);
  add_credits(flow, std::bit_cast<Envelope>(via.next().header));
  via.pop(size);
  ++flow.received;
  tracer().count(LaneKind::shm, Direction::receive, size);
  if (++flow.owed >= kWindow / 2) [[unlikely]] {
    give_credit(from);
  }
}

void Channel::prepare_to_send(Rank to, std::size_t size) const {
  static_cast<const shm::ShmLink&>(*members_[to].link).prepare_to_send(size);
}

void Channel::prepare_to_receive(Rank from, std::size_t size) const {
  static_cast<const shm::ShmLink&>(*members_[from].link).prepare_to_receive(size);
}

// Consumes the member's next message, whose header this is, if it is a credit that is due.
[[gnu::noinline]] bool Channel::take_credit(Rank from, const Header& header) {
  auto& via = static_cast<shm::ShmLink&>(*members_[from].link);
  const auto envelope = std::bit_cast<Envelope>(header);
  if (envelope.group != id_ || envelope.source() != from ||
      envelope.kind() != MessageKind::credit ||
      !is_due(members_[from].flows[envelope.stream()], envelope)) {
    return false;
  }
  add_credits(members_[from].flows[envelope.stream()], envelope);
  via.pop(0);
  return true;
}

// On shared memory it does no harm to send one early, and the sender then never waits.
[[gnu::noinline]] void Channel::give_credit(Rank to) {
  Completion unused;
  const Member& member = members_[to];
  post(*member.link, to, 0, MessageKind::credit, member.flows[0].received, {}, SendHint::fresh,
       unused);
}

}  // namespace sharp
