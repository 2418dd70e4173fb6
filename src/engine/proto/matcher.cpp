#include "engine/proto/matcher.hpp"

#include <new>

namespace sharp {

[[gnu::noinline]] void discard(Message& message) noexcept {
  try {
    if (Envelope::of(message).kind() == MessageKind::clear_to_send &&
        message.size == sizeof(ClearToSend)) {
      message.from->decline(load<ClearToSend>(message.payload().data()));
    }
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): a control message will tell it.
  }
  message.release();
}

void Matcher::drop_non_members() {
  unexpected_.remove_if([&](Message& message) {
    const bool is_strange = !routes_->is_from_member(message);
    if (is_strange) message.release();
    return is_strange;
  });
}

void Matcher::close() noexcept {
  is_closed_ = true;
  unexpected_.remove_if([](Message& message) {
    discard(message);
    return true;
  });
}

void Matcher::deliver(Message& message) {
  if (is_closed_) return discard(message);
  if (!routes_->is_from_member(message)) return message.release();
  const Envelope envelope = Envelope::of(message);
  Flow& flow = (*routes_)[routes_->sender_of(envelope)].flows[envelope.flow()];
  if (!flow.expects(envelope) || unexpected_.contains(*message.from, envelope.tag())) {
    return message.release();
  }
  if (envelope.kind() == MessageKind::credit) {
    flow.take_refill(envelope);
    return message.release();
  }
  flow.take_riding_credits(envelope);
  if (has_begun_) note_any_conflict(envelope);
  unexpected_.add(message);
}

bool Matcher::take(const FlowRef& from, MessageKind kind, std::uint16_t number, std::size_t size,
                   Message& message) {
  const std::uint32_t tag = Envelope::tag(from.peer, from.index, kind, number);
  if (unexpected_.empty() || !take_unexpected(*from.link, tag, message)) [[likely]] {
    for (;; pass_on(message)) {
      if (!from.link->receive(message)) return false;
      const Envelope envelope = Envelope::of(message);
      if (envelope.has_address(routes_->address(tag)) && message.from == from.link) [[likely]] {
        from.flow->take_riding_credits(envelope);
        break;
      }
    }
  }
  return (Envelope::of(message).signature == signature_.on_message(from.index, number) &&
          message.size == size) ||
         fail_match(message);
}

[[gnu::noinline]] bool Matcher::take_unexpected(const Link& from, std::uint32_t tag,
                                                Message& message) {
  return unexpected_.take(from, routes_->salted(tag), message);
}

[[gnu::cold, gnu::noinline]] bool Matcher::fail_match(Message& message) {
  const Envelope envelope = Envelope::of(message);
  mismatch_ = {routes_->sender_of(envelope), signature_.difference(envelope.signature)};
  discard(message);
  return false;
}

[[gnu::noinline]] bool Matcher::find_credit(Link& via, const Flow& flow) {
  for (Message message; !flow.can_send() && via.receive(message);) pass_on(message);
  return flow.can_send();
}

bool Matcher::probe() {
  for (Rank rank = 0; rank < routes_->size(); ++rank) {
    if (rank == routes_->rank()) continue;
    Link& link = *(*routes_)[rank].link;
    for (Message message; unexpected_.empty() && link.receive(message);) pass_on(message);
  }
  return !unexpected_.empty();
}

[[gnu::noinline]] void Matcher::pass_on(Message& message) {
  Message other = message;
  message.owner = nullptr;
  router_->deliver(other);
}

void Matcher::note_any_conflict(const Envelope& envelope) {
  if (signature_.conflicts_with(envelope.signature)) {
    mismatch_ = {routes_->sender_of(envelope), signature_.difference(envelope.signature)};
  }
}

[[gnu::noinline]] void Matcher::check_unexpected() {
  unexpected_.remove_if([&](const Message& message) {
    note_any_conflict(Envelope::of(message));
    return false;
  });
}

void Matcher::detach() {
  unexpected_.remove_if([](Message& message) {
    message.detach();
    return false;
  });
}

}  // namespace sharp
