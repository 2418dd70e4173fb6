#include "engine/channel.hpp"

#include <algorithm>
#include <utility>

namespace sharp {
namespace {

Passage eager_passage(const Link& via, std::size_t size, StreamIndex stream, std::uint16_t number) {
  const bool is_tagged = via.kind() == LaneKind::peer || via.kind() == LaneKind::ucx;
  return {size <= kShortLimit ? Tier::short_inline : Tier::bcopy,
          is_tagged ? Kind::tagged : Kind::active_message, stream << 16 | number};
}

[[noreturn, gnu::cold, gnu::noinline]] void throw_lane_failure(Status status, Rank peer,
                                                               LaneKind lane) {
  throw Error(status, "the {} lane to rank {} reports: {}", name(lane), peer, describe(status));
}

bool accepted(Status status, const Link& via, Rank peer) {
  if (status != Status::ok && status != Status::again) [[unlikely]] {
    throw_lane_failure(status, peer, via.kind());
  }
  return status == Status::ok;
}

}  // namespace

[[gnu::noinline]] void discard(Message& message) {
  if (Envelope::of(message).kind() == MessageKind::ready && message.size == sizeof(Ticket)) {
    message.from->decline(load<Ticket>(message.payload().data()));
  }
  message.release();
}

void Channel::open(std::uint64_t identity, Rank rank, std::span<const Route> routes) {
  identity_ = identity;
  rank_ = rank;
  members_.reserve(routes.size());
  for (const Route& route : routes) {
    members_.push_back(
        {route.link, route.short_link, route.group, static_cast<std::uint32_t>(route.short_below)});
  }
}

void Channel::close() noexcept {
  closed_ = true;
  while (parcels_ != nullptr) {
    Parcel& parcel = *std::exchange(parcels_, parcels_->next);
    discard(parcel.message);
    board_->parcels.give_back(parcel);
  }
}

void Channel::deliver(Message& message) {
  const Envelope envelope = Envelope::of(message);
  const Rank source = envelope.source();
  const bool is_open = !members_.empty();
  const bool from_member =
      source < members_.size() &&
      (members_[source].link == message.from || members_[source].short_link == message.from);
  if (from_member) add_credits(envelope);
  if (closed_ || (is_open && !from_member) || envelope.kind() == MessageKind::credit) {
    discard(message);
    return;
  }

  if (algorithm_ != nullptr && Signature::conflict(envelope.signature, signature_)) {
    dissenter_ = source;
  }
  Parcel& parcel = board_->parcels.take();
  parcel = {message, parcels_};
  parcels_ = &parcel;
}

void Channel::check_parcels() {
  for (const Parcel* parcel = parcels_; parcel != nullptr; parcel = parcel->next) {
    const Envelope envelope = Envelope::of(parcel->message);
    if (Signature::conflict(envelope.signature, signature_)) dissenter_ = envelope.source();
  }
}

void Channel::detach_parcels() {
  for (Parcel* parcel = parcels_; parcel != nullptr; parcel = parcel->next) {
    parcel->message.detach();
  }
}

bool Channel::send(Rank to, StreamIndex stream, Bytes payload, Payload novelty, Sends& sends) {
  Flow& flow = members_[to].flows[stream];
  if (flow.credits == 0) [[unlikely]] {
    for (Message message; flow.credits == 0 && members_[to].link->receive(message);) {
      board_->router->deliver(message);
    }
    if (flow.credits == 0) return false;
    novelty = Payload::fresh;
  }
  Link& via = link(to, payload.size());
  const std::uint64_t time = tracer().is_on() ? tracer().recent() : 0;
  const std::uint32_t pending = sends.pending;
  if (!post(via, to, stream, MessageKind::data, payload, novelty, sends)) return false;
  if (tracer().is_on()) [[unlikely]] {
    record_send(to, payload.size(), time, eager_passage(via, payload.size(), stream, flow.sent),
                sends.pending == pending, sends);
  }
  --flow.credits;
  ++flow.sent;
  count(via, Direction::send, payload.size());
  return true;
}

// Where data flows both ways, credits ride on it. Otherwise they go only when the sender is known
// to be waiting for them. Sent any sooner, they could reach a rank that has finished and closed,
// and the reset that TCP answers with would take that rank's last messages with it.
bool Channel::expect(Rank from, StreamIndex stream, std::size_t size, Sends& sends, Span& record) {
  const Flow& flow = members_[from].flows[stream];
  if (flow.owed >= kWindow && !post(link(from, 0), from, stream, MessageKind::credit, {},
                                    Payload::fresh, sends)) [[unlikely]] {
    return false;
  }
  if (tracer().is_on()) [[unlikely]] {
    record = begin_record(from, Direction::receive, size, tracer().recent(),
                          eager_passage(link(from, size), size, stream, flow.received));
  }
  return true;
}

bool Channel::receive(Rank from, StreamIndex stream, std::size_t size, Message& message,
                      Span& record) {
  Flow& flow = members_[from].flows[stream];
  Link& via = link(from, size);
  if (!take(via, from, Envelope::route(from, stream, MessageKind::data, flow.received), size,
            message)) {
    return false;
  }
  ++flow.received;
  ++flow.owed;
  count(via, Direction::receive, size);
  record.end(Status::ok);
  return true;
}

bool Channel::expose(Rank from, MutableBytes buffer, Completion& completion, Ticket& ticket,
                     Span& record) {
  Link& via = link(from, buffer.size());
  const std::uint64_t time = tracer().is_on() ? tracer().now() : 0;
  if (!accepted(via.expose(buffer, completion, ticket), via, from)) return false;
  if (tracer().is_on()) {
    record = begin_record(from, Direction::receive, buffer.size(), time, via.passage(ticket));
  }
  return true;
}

// A ticket needs no credit: a flow has one receive open at most.
bool Channel::announce(Rank from, StreamIndex stream, std::size_t size, const Ticket& ticket,
                       Completion& completion) {
  return post(link(from, size), from, stream, MessageKind::ready, bytes_of(ticket), Payload::fresh,
              completion);
}

[[gnu::noinline]] bool Channel::has_landed(Rank from, std::size_t size,
                                           const Completion& completion, Span& record) {
  if (completion.pending > 0 && completion.status == Status::ok) return false;
  record.end(completion.status);
  if (!accepted(completion.status, link(from, size), from)) return false;
  count(link(from, size), Direction::receive, size);
  return true;
}

bool Channel::take_ticket(Rank to, StreamIndex stream, std::size_t size, Ticket& ticket) {
  Message message;
  if (!take(link(to, size), to, Envelope::route(to, stream, MessageKind::ready), sizeof ticket,
            message)) {
    return false;
  }
  ticket = load<Ticket>(message.payload().data());
  message.release();
  return true;
}

bool Channel::put(Rank to, const Ticket& ticket, Bytes data, Sends& sends) {
  Link& via = link(to, data.size());
  const std::uint64_t time = tracer().is_on() ? tracer().now() : 0;
  const std::uint32_t pending = sends.pending;
  if (!accepted(via.put(ticket, data, sends), via, to)) return false;
  if (tracer().is_on()) {
    record_send(to, data.size(), time, via.passage(ticket), sends.pending == pending, sends);
  }
  count(via, Direction::send, data.size());
  return true;
}

void Channel::cancel(Completion& completion) {
  if (completion.pending > 0) board_->lanes->for_each([&](Lane& lane) { lane.cancel(completion); });
}

bool Channel::post(Link& via, Rank to, StreamIndex stream, MessageKind kind, Bytes payload,
                   Payload novelty, Completion& completion) {
  Member& member = members_[to];
  Flow& flow = member.flows[stream];
  const std::uint32_t route =
      Envelope::route(rank_, stream, kind, kind == MessageKind::data ? flow.sent : 0);
  const Envelope envelope{signature_, member.group, Envelope::with_credits(route, flow.owed)};
  if (!accepted(via.send(envelope.header(), payload, novelty, completion), via, to)) return false;
  flow.owed = 0;
  return true;
}

// On success `message` has to be released; otherwise it holds nothing.
bool Channel::take(Link& via, Rank from, std::uint32_t route, std::size_t size, Message& message) {
  if (parcels_ == nullptr || !take_parcel(via, route, message)) {
    while (true) {
      if (!via.receive(message)) return false;
      const Envelope envelope = Envelope::of(message);
      if (envelope.group == id_ && envelope.route() == route) [[likely]] {
        add_credits(envelope);
        break;
      }
      Message other = message;
      message.lender = nullptr;
      board_->router->deliver(other);
    }
  }

  if (Envelope::of(message).signature != signature_ || message.size != size) [[unlikely]] {
    dissenter_ = from;
    discard(message);
    return false;
  }
  return true;
}

[[gnu::noinline]] bool Channel::take_parcel(const Link& from, std::uint32_t route,
                                            Message& message) {
  for (Parcel** at = &parcels_; *at != nullptr; at = &(*at)->next) {
    Parcel& parcel = **at;
    if (Envelope::of(parcel.message).route() == route && parcel.message.from == &from) {
      message = parcel.message;
      *at = parcel.next;
      board_->parcels.give_back(parcel);
      return true;
    }
  }
  return false;
}

void Channel::add_credits(const Envelope& envelope) {
  Flow& flow = members_[envelope.source()].flows[envelope.stream()];
  flow.credits = std::min(kWindow, static_cast<std::uint8_t>(flow.credits + envelope.credits()));
}

void Channel::count(const Link& via, Direction direction, std::size_t bytes) {
  ++activity_;
  tracer().count(via.kind(), direction, bytes);
}

[[gnu::noinline]] Span Channel::begin_record(Rank peer, Direction direction, std::size_t bytes,
                                             std::uint64_t time, const Passage& passage) {
  const TextId algorithm = tracer().label(algorithm_);
  return tracer().begin(SHARP_TRACE_TRANSFER, time, [&](Record& record) {
    record.text = algorithm;
    record.as.transfer = {.group = identity_,
                          .sequence = sequence_,
                          .remote_address = passage.remote_address,
                          .key = passage.key,
                          .bytes = static_cast<std::uint32_t>(bytes),
                          .message = passage.message,
                          .rank = rank_,
                          .peer = peer,
                          .collective = code(collective_),
                          .lane = code(link(peer, bytes).kind()),
                          .tier = code(passage.tier),
                          .kind = code(passage.kind),
                          .direction = code(direction)};
  });
}

[[gnu::noinline]] void Channel::record_send(Rank to, std::size_t bytes, std::uint64_t time,
                                            const Passage& passage, bool is_done, Sends& sends) {
  Span record = begin_record(to, Direction::send, bytes, time, passage);
  if (is_done) {
    record.end(Status::ok);
  } else {
    sends.records.push_back(std::move(record));
    tracer().lapse();
  }
}

}  // namespace sharp
