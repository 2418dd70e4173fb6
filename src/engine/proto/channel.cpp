#include "engine/proto/channel.hpp"

#include <algorithm>
#include <new>
#include <utility>

namespace sharp {
namespace {

Passage eager_passage(const Link& via, std::size_t size, FlowIndex stream, std::uint16_t number) {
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

[[gnu::noinline]] void discard(Message& message) noexcept {
  try {
    if (Envelope::of(message).kind() == MessageKind::ready && message.size == sizeof(ClearToSend)) {
      message.from->decline(load<ClearToSend>(message.payload().data()));
    }
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): a notice or an answer will tell it.
  }
  message.release();
}

Channel::~Channel() {
  close();
  for (const Member& member : members_) {
    if (member.link != nullptr) --member.link->users;
  }
}

void Channel::open(std::uint64_t identity, std::span<const Route> routes, std::size_t short_below) {
  identity_ = identity;
  short_below_ = static_cast<std::uint32_t>(short_below);
  for (Rank rank = 0; rank < members_.size(); ++rank) {
    members_[rank] = {routes[rank].link, routes[rank].group, routes[rank].peer};
    ++routes[rank].link->users;
  }
  is_open_ = true;
  parcels_.sift([&](Message& message) {
    const bool is_strange = !is_from_member(message);
    if (is_strange) message.release();
    return is_strange;
  });
}

void Channel::close() noexcept {
  closed_ = true;
  parcels_.sift([](Message& message) {
    discard(message);
    return true;
  });
}

bool Channel::is_from_member(const Message& message) const {
  const Rank source = Envelope::of(message).source();
  return source < members_.size() && (!is_open_ || leads_to(message.from, source));
}

// What is not expected has come before, or comes from a sender that has no credit for it. Dropping
// it is what bounds the parcels.
bool Channel::is_expected(const Message& message) {
  if (!is_from_member(message)) return false;
  const Envelope envelope = Envelope::of(message);
  const Flow& flow = members_[envelope.source()].flows[envelope.stream()];
  if (envelope.kind() == MessageKind::credit) return is_due(flow, envelope);
  const bool is_data = envelope.kind() == MessageKind::data;
  const std::uint32_t ahead =
      (envelope.number() - (is_data ? flow.received : flow.tickets_taken)) % Envelope::kNumbers;
  return ahead < (is_data ? kWindow : 1U) && !parcels_.contains(*message.from, envelope.route());
}

void Channel::deliver(Message& message) {
  if (closed_) {
    discard(message);
    return;
  }
  const Envelope envelope = Envelope::of(message);
  const bool expected = is_expected(message);
  if (expected) add_credits(members_[envelope.source()].flows[envelope.stream()], envelope);
  if (!expected || envelope.kind() == MessageKind::credit) {
    message.release();
    return;
  }
  if (algorithm_ != nullptr) note_any_conflict(envelope);
  parcels_.add(message);
}

void Channel::note_any_conflict(const Envelope& envelope) {
  if (signature_.conflicts_with(envelope.signature)) {
    mismatch_ = {envelope.source(), signature_.difference(envelope.signature)};
  }
}

[[gnu::noinline]] void Channel::check_parcels() {
  parcels_.sift([&](const Message& message) {
    note_any_conflict(Envelope::of(message));
    return false;
  });
}

void Channel::detach_parcels() {
  parcels_.sift([](Message& message) {
    message.detach();
    return false;
  });
}

bool Channel::send(Rank to, FlowIndex stream, Bytes payload, SendHint hint, Sends& sends) {
  Flow& flow = members_[to].flows[stream];
  if (flow.credits == 0) [[unlikely]] {
    if (!has_credit(members_[to], flow)) return false;
    if (hint == SendHint::same_as_last) hint = SendHint::fresh;
  }
  Link& via = link(to, payload.size());
  const std::uint64_t time = tracer().is_on() ? tracer().recent() : 0;
  const std::uint32_t pending = sends.pending;
  if (!post(via, to, stream, MessageKind::data, flow.sent, payload, hint, sends)) return false;
  if (tracer().is_on()) [[unlikely]] {
    record_send(to, payload.size(), time, eager_passage(via, payload.size(), stream, flow.sent),
                sends.pending == pending, sends);
  }
  note_sent(flow);
  count(via, Direction::send, payload.size());
  return true;
}

[[gnu::noinline]] bool Channel::send_reference(Rank to, FlowIndex stream, Bytes payload,
                                               DirectWriteTarget target, Sends& references) {
  const Member& member = members_[to];
  const Flow& flow = member.flows[stream];
  target.number = static_cast<std::uint16_t>(target.number + flow.received);
  if (member.link->kind() != LaneKind::shm || !has_credit(member, flow) ||
      !member.link->send_reference(data_envelope(member, stream).header(), payload, target,
                                   references)) {
    return false;
  }
  note_sent_in_place(to, stream, payload.size(), false, references);
  return true;
}

bool Channel::reply(Rank to, FlowIndex stream, const Message& loan, Sends& sends) {
  const Member& member = members_[to];
  if (!has_credit(member, member.flows[stream]) ||
      !member.link->reply(loan, data_envelope(member, stream).header())) {
    return false;
  }
  note_sent_in_place(to, stream, loan.size, true, sends);
  return true;
}

void Channel::note_sent_in_place(Rank to, FlowIndex stream, std::size_t size, bool is_done,
                                 Sends& sends) {
  Member& member = members_[to];
  Flow& flow = member.flows[stream];
  if (tracer().is_on()) {
    Passage passage = eager_passage(*member.link, size, stream, flow.sent);
    passage.tier = Tier::zcopy;
    record_send(to, size, tracer().recent(), passage, is_done, sends);
  }
  note_sent(flow);
  count(*member.link, Direction::send, size);
}

bool Channel::has_credit(const Member& member, const Flow& flow) {
  for (Message message; flow.credits == 0 && member.link->receive(message);) {
    board_->router->deliver(message);
  }
  return flow.credits > 0;
}

Envelope Channel::data_envelope(const Member& to, FlowIndex stream) const {
  const Flow& flow = to.flows[stream];
  const std::uint32_t route = Envelope::route(rank_, stream, MessageKind::data, flow.sent);
  return {signature_.on_message(stream, flow.sent), to.group,
          Envelope::with_credits(route, flow.owed)};
}

// Where data flows both ways, credits ride on it. Otherwise they go only when the sender is known
// to be waiting for them. Sent any sooner, they could reach a rank that has finished and closed,
// and the reset that TCP answers with would take that rank's last messages with it.
bool Channel::expect(Rank from, FlowIndex stream, std::size_t size, Sends& sends, Span& record) {
  const Flow& flow = members_[from].flows[stream];
  if (flow.owed >= kWindow && !post(link(from, 0), from, stream, MessageKind::credit, flow.received,
                                    {}, SendHint::fresh, sends)) [[unlikely]] {
    return false;
  }
  if (tracer().is_on()) [[unlikely]] {
    record = begin_record(from, Direction::receive, size, tracer().recent(),
                          eager_passage(link(from, size), size, stream, flow.received));
  }
  return true;
}

bool Channel::receive(Rank from, FlowIndex stream, std::size_t size, Message& message,
                      Span& record) {
  Flow& flow = members_[from].flows[stream];
  Link& via = link(from, size);
  if (!take(via, Envelope::route(from, stream, MessageKind::data, flow.received), flow.received,
            size, message)) {
    return false;
  }
  ++flow.received;
  ++flow.owed;
  count(via, Direction::receive, size);
  if (record && message.owner != nullptr && message.owner->is_zcopy()) [[unlikely]] {
    record->as.transfer.tier = code(Tier::zcopy);
  }
  record.end(Status::ok);
  return true;
}

bool Channel::expose(Rank from, MutableBytes buffer, Completion& completion, ClearToSend& cts,
                     Span& record) {
  Link& via = link(from, buffer.size());
  const std::uint64_t time = tracer().is_on() ? tracer().now() : 0;
  if (!accepted(via.expose(buffer, completion, cts), via, from)) return false;
  if (tracer().is_on()) {
    record = begin_record(from, Direction::receive, buffer.size(), time, via.passage(cts));
  }
  return true;
}

// A ticket needs no credit: a flow has one receive open at most.
bool Channel::announce(Rank from, FlowIndex stream, std::size_t size, const ClearToSend& cts,
                       Completion& completion) {
  Flow& flow = members_[from].flows[stream];
  if (!post(link(from, size), from, stream, MessageKind::ready, flow.tickets_given, bytes_of(cts),
            SendHint::fresh, completion)) {
    return false;
  }
  ++flow.tickets_given;
  return true;
}

[[gnu::noinline]] bool Channel::has_landed(Rank from, std::size_t size,
                                           const Completion& completion, Span& record) {
  if (completion.pending > 0 && completion.status == Status::ok) return false;
  record.end(completion.status);
  if (!accepted(completion.status, link(from, size), from)) return false;
  count(link(from, size), Direction::receive, size);
  return true;
}

bool Channel::take_ticket(Rank to, FlowIndex stream, std::size_t size, ClearToSend& cts) {
  std::uint8_t& taken = members_[to].flows[stream].tickets_taken;
  Message message;
  if (!take(link(to, size), Envelope::route(to, stream, MessageKind::ready, taken), taken,
            sizeof cts, message)) {
    return false;
  }
  ++taken;
  cts = load<ClearToSend>(message.payload().data());
  message.release();
  return true;
}

bool Channel::put(Rank to, const ClearToSend& cts, Bytes data, Sends& sends) {
  Link& via = link(to, data.size());
  const std::uint64_t time = tracer().is_on() ? tracer().now() : 0;
  const std::uint32_t pending = sends.pending;
  if (!accepted(via.put(cts, data, sends), via, to)) return false;
  if (tracer().is_on()) {
    record_send(to, data.size(), time, via.passage(cts), sends.pending == pending, sends);
  }
  count(via, Direction::send, data.size());
  return true;
}

void Channel::cancel(Completion& completion) {
  if (completion.pending > 0) board_->lanes->for_each([&](Lane& lane) { lane.cancel(completion); });
}

std::optional<Rank> Channel::rank_at(const Link* link) const {
  for (Rank rank = 0; rank < members_.size(); ++rank) {
    if (leads_to(link, rank)) return rank;
  }
  return std::nullopt;
}

void Channel::find_recipients(const Completion& sends, std::vector<Rank>& ranks) const {
  if (sends.pending == 0) return;
  std::vector<const Link*> links;
  board_->lanes->for_each([&](const Lane& lane) { lane.find_recipients(sends, links); });
  for (const Link* link : links) {
    if (const std::optional<Rank> rank = rank_at(link)) ranks.push_back(*rank);
  }
}

[[gnu::cold, gnu::noinline]] void Channel::throw_failure(const Completion& sends) const {
  if (const std::optional<Rank> rank = rank_at(sends.failed_link)) {
    throw_lane_failure(sends.status, *rank, sends.failed_link->kind());
  }
  throw Error(sends.status, "a send failed: {}", describe(sends.status));
}

void Channel::abort(Rank rank, Loss loss) const {
  members_[rank].link->abort(loss);
  if (members_[rank].link != &setup_link(rank)) setup_link(rank).abort(loss);
}

// A credit belongs to no collective, and has the number of messages consumed for a signature.
bool Channel::post(Link& via, Rank to, FlowIndex stream, MessageKind kind, std::uint16_t number,
                   Bytes payload, SendHint hint, Completion& completion) {
  Member& member = members_[to];
  Flow& flow = member.flows[stream];
  const Envelope envelope{
      kind == MessageKind::credit ? number : signature_.on_message(stream, number), member.group,
      Envelope::with_credits(Envelope::route(rank_, stream, kind, number), flow.owed)};
  if (!accepted(via.send(envelope.header(), payload, hint, completion), via, to)) return false;
  flow.owed = 0;
  return true;
}

// On success `message` has to be released; otherwise it holds nothing.
bool Channel::take(Link& via, std::uint32_t route, std::uint16_t number, std::size_t size,
                   Message& message) {
  if (parcels_.empty() || !parcels_.take(via, route, message)) {
    while (true) {
      if (!via.receive(message)) return false;
      const Envelope envelope = Envelope::of(message);
      if (envelope.group == id_ && envelope.route() == route) [[likely]] {
        add_credits(members_[envelope.source()].flows[envelope.stream()], envelope);
        break;
      }
      Message other = message;
      message.owner = nullptr;
      board_->router->deliver(other);
    }
  }

  const Envelope envelope = Envelope::of(message);
  if (envelope.signature != signature_.on_message(envelope.stream(), number) ||
      message.size != size) [[unlikely]] {
    mismatch_ = {envelope.source(), signature_.difference(envelope.signature)};
    discard(message);
    return false;
  }
  return true;
}

bool Channel::is_due(const Flow& flow, const Envelope& credit) {
  const int credited = flow.sent - (kWindow - flow.credits);
  return credit.credits() > 0 &&
         credit.signature == static_cast<std::uint16_t>(credited + credit.credits());
}

void Channel::add_credits(Flow& flow, const Envelope& envelope) {
  flow.credits = std::min(kWindow, static_cast<std::uint8_t>(flow.credits + envelope.credits()));
}

void Channel::note_sent(Flow& flow) {
  --flow.credits;
  ++flow.sent;
  flow.owed = 0;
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
