#include "engine/proto/channel.hpp"

namespace sharp {
namespace {

[[noreturn, gnu::cold, gnu::noinline]] void throw_lane_failure(Status status, Rank peer,
                                                               LaneKind lane) {
  throw Error(status, "the {} lane to rank {} reports: {}", name(lane), peer, describe(status));
}

// Where data flows both ways, credits ride on it. Otherwise they need a message of their own.
//
// Between hosts that waits until the sender has none left, and so is known to need them. Sent any
// sooner, it could reach a rank that has finished and closed, and the reset that TCP answers with
// would destroy that rank's last messages. Within a host it goes at half the window, so that the
// sender never waits, provided that two such messages cannot change places.
bool return_credits(Channel& channel, Rank peer, FlowIndex index, Sends& sends) {
  const FlowRef to = channel.routes.find(peer, index, 0);
  const Capabilities lane = to.link->capabilities();
  const bool is_needed = to.flow->owed >= kWindow;
  if (!is_needed && (lane.inter_host || !lane.in_order)) return true;
  if (!channel.post(to, MessageKind::credit, 0, {}, SendHint::fresh, sends)) return !is_needed;
  to.flow->note_refill_sent();
  return true;
}

// What most receives do not need: returning credits, and a record.
[[gnu::noinline]] bool expect_slowly(Channel& channel, Rank peer, FlowIndex index, std::size_t size,
                                     Sends& sends, Span& record) {
  const FlowRef from = channel.routes.find(peer, index, size);
  if (channel.owes_credits(peer, index) && !return_credits(channel, peer, index, sends)) {
    return false;
  }
  if (const TransferLog& log = channel.log; log.is_on()) {
    record = log.begin_record(from, Direction::receive, size, log.tracer().recent(),
                              TransferLog::eager_path(from, size, from.flow->received));
  }
  return true;
}

// Adds what most sends do not need: looking for a credit, and a record.
[[gnu::noinline]] bool send_slowly(Channel& channel, Rank peer, FlowIndex index, Bytes payload,
                                   SendHint hint, Sends& sends) {
  const FlowRef to = channel.routes.find(peer, index, payload.size());
  if (!to.flow->can_send()) {
    if (!channel.matcher.find_credit(*channel.routes[peer].link, *to.flow)) return false;
    if (hint == SendHint::same_as_last) hint = SendHint::fresh;  // The lane has been called since.
  }
  TransferLog& log = channel.log;
  const std::uint64_t time = log.is_on() ? log.tracer().recent() : 0;
  const std::uint32_t pending = sends.pending;
  const TransferPath path = TransferLog::eager_path(to, payload.size(), to.flow->sent);
  const std::uint8_t credits = channel.routes.credits_for(*to.link, payload.size());
  if (!channel.send_untraced(to, payload, hint, credits, sends)) return false;
  if (log.is_on()) log.record_send(to, payload.size(), time, path, sends.pending == pending, sends);
  return true;
}

}  // namespace

bool is_accepted(Status status, const FlowRef& with) {
  if (status == Status::ok) [[likely]] {
    return true;
  }
  if (status != Status::again) throw_lane_failure(status, with.peer, with.link->kind());
  return false;
}

bool Channel::send_untraced(const FlowRef& to, Bytes payload, SendHint hint, std::uint8_t credits,
                            Sends& sends) {
  if (!post(to, MessageKind::data, to.flow->sent, payload, hint, sends)) return false;
  to.flow->note_data_sent(credits);
  log.count(*to.link, Direction::send, payload.size());
  return true;
}

bool Channel::send(const FlowRef& to, Bytes payload, SendHint hint, Sends& sends) {
  if (!to.flow->can_send() || log.is_on()) [[unlikely]] {
    return send_slowly(*this, to.peer, to.index, payload, hint, sends);
  }
  return send_untraced(to, payload, hint, routes.credits_for(*to.link, payload.size()), sends);
}

bool Channel::expect(Rank from, FlowIndex index, std::size_t size, Sends& sends, Span& record) {
  return (!owes_credits(from, index) && !log.is_on()) ||
         expect_slowly(*this, from, index, size, sends, record);
}

bool Channel::receive_untraced(const FlowRef& from, std::size_t size, std::uint8_t credits,
                               Message& message) {
  if (!matcher.take(from, MessageKind::data, from.flow->received, size, message)) return false;
  from.flow->note_data_received(credits);
  log.count(*from.link, Direction::receive, size);
  return true;
}

bool Channel::receive(const FlowRef& from, std::size_t size, Message& message, Span& record) {
  if (!receive_untraced(from, size, routes.credits_for(*from.link, size), message)) return false;
  if (record) [[unlikely]] {
    if (message.owner != nullptr && message.owner->is_zcopy()) {
      record->as.transfer.tier = code(Tier::zcopy);
    }
    record.end(Status::ok);
  }
  return true;
}

bool Channel::end_round(Sends& sends, bool have_all_arrived) const {
  if (sends.status != Status::ok) [[unlikely]] {
    throw_failure(sends);
  }
  if (sends.pending > 0) return false;
  if (log.is_on()) [[unlikely]] {
    sends.end_records(Status::ok);
    if (have_all_arrived) log.tracer().lapse();  // A copy or a reduction may come next.
  }
  return have_all_arrived;
}

// A credit message belongs to no collective: see Flow::refill.
Header Channel::header(const FlowRef& to, MessageKind kind, std::uint16_t number) const {
  const std::uint32_t tag = Envelope::tag(routes.source(), to.index, kind, number);
  if (kind == MessageKind::credit) return Envelope{to.flow->refill(), to.group, tag}.header();
  return Envelope{matcher.signature().on_message(to.index, number), to.group,
                  Envelope::with_credits(tag, to.flow->has_riding_credits())}
      .header();
}

bool Channel::post(const FlowRef& to, MessageKind kind, std::uint16_t number, Bytes payload,
                   SendHint hint, Completion& completion) const {
  return is_accepted(to.link->send(header(to, kind, number), payload, hint, completion), to);
}

void Channel::cancel(Completion& completion) const {
  if (completion.pending > 0) log.lanes().for_each([&](Lane& lane) { lane.cancel(completion); });
}

void Channel::cancel(Sends& sends) const {
  sends.end_records(sends.status == Status::ok && sends.pending > 0 ? Status::canceled
                                                                    : sends.status);
  cancel(static_cast<Completion&>(sends));
}

void Channel::find_recipients(const Completion& sends, std::vector<Rank>& ranks) const {
  if (sends.pending == 0) return;
  std::vector<const Link*> links;
  log.lanes().for_each([&](const Lane& lane) { lane.find_recipients(sends, links); });
  for (const Link* link : links) {
    if (const std::optional<Rank> rank = routes.rank_at(link)) ranks.push_back(*rank);
  }
}

[[gnu::cold, gnu::noinline]] void Channel::throw_failure(const Completion& sends) const {
  if (const std::optional<Rank> rank = routes.rank_at(sends.failed_link)) {
    throw_lane_failure(sends.status, *rank, sends.failed_link->kind());
  }
  throw Error(sends.status, "a send failed: {}", describe(sends.status));
}

}  // namespace sharp
