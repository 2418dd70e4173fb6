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
// sender never waits, provided that no later message with credits can overtake it.
[[gnu::noinline]] bool return_credits(Channel& channel, Rank to, FlowIndex index, Sends& sends) {
  const Flow& flow = channel.routes[to].flows[index];
  Link& via = channel.routes.link(to, 0);
  const bool is_needed = flow.owed >= kWindow;
  if (!is_needed && (via.capabilities().inter_host || !via.capabilities().in_order)) return true;
  return channel.post(via, to, index, MessageKind::credit, flow.received, {}, SendHint::fresh,
                      sends) ||
         !is_needed;
}

}  // namespace

bool is_accepted(Status status, const Link& via, Rank peer) {
  if (status != Status::ok && status != Status::again) [[unlikely]] {
    throw_lane_failure(status, peer, via.kind());
  }
  return status == Status::ok;
}

bool Channel::send(Rank to, FlowIndex index, Bytes payload, SendHint hint, Sends& sends) {
  Flow& flow = routes[to].flows[index];
  if (flow.credits == 0) [[unlikely]] {
    if (!matcher.find_credit(*routes[to].link, flow)) return false;
    if (hint == SendHint::same_as_last) hint = SendHint::fresh;  // The lane has been called since.
  }
  Link& via = routes.link(to, payload.size());
  const bool is_traced = log.is_on();
  const std::uint64_t time = is_traced ? log.tracer().recent() : 0;
  const std::uint32_t pending = sends.pending;
  if (!post(via, to, index, MessageKind::data, flow.sent, payload, hint, sends)) return false;
  if (is_traced) [[unlikely]] {
    log.record_send(to, payload.size(), time,
                    TransferLog::eager_path(via, payload.size(), index, flow.sent),
                    sends.pending == pending, sends);
  }
  flow.note_data_sent();
  log.count(via, Direction::send, payload.size());
  return true;
}

bool Channel::expect(Rank from, FlowIndex index, std::size_t size, Sends& sends, Span& record) {
  const Flow& flow = routes[from].flows[index];
  if (flow.owed >= kWindow / 2 && !return_credits(*this, from, index, sends)) [[unlikely]] {
    return false;
  }
  if (log.is_on()) [[unlikely]] {
    record = log.begin_record(
        from, Direction::receive, size, log.tracer().recent(),
        TransferLog::eager_path(routes.link(from, size), size, index, flow.received));
  }
  return true;
}

bool Channel::receive(Rank from, FlowIndex index, std::size_t size, Message& message,
                      Span& record) {
  Flow& flow = routes[from].flows[index];
  Link& via = routes.link(from, size);
  if (!matcher.take(via, from, index, MessageKind::data, flow.received, size, message)) {
    return false;
  }
  flow.note_data_received();
  log.count(via, Direction::receive, size);
  if (record) [[unlikely]] {
    if (message.owner != nullptr && message.owner->is_zcopy()) {
      record->as.transfer.tier = code(Tier::zcopy);
    }
    record.end(Status::ok);
  }
  return true;
}

// A credit message belongs to no collective: see Flow::expects.
Header Channel::header(Rank to, FlowIndex index, MessageKind kind, std::uint16_t number) const {
  const std::uint32_t tag = Envelope::tag(routes.rank(), index, kind, number);
  return Envelope{
      kind == MessageKind::credit ? number : matcher.signature().on_message(index, number),
      routes[to].group, Envelope::with_credits(tag, routes[to].flows[index].owed)}
      .header();
}

bool Channel::post(Link& via, Rank to, FlowIndex index, MessageKind kind, std::uint16_t number,
                   Bytes payload, SendHint hint, Completion& completion) {
  Flow& flow = routes[to].flows[index];
  const Status status = via.send(header(to, index, kind, number), payload, hint, completion);
  if (!is_accepted(status, via, to)) return false;
  flow.owed = 0;
  return true;
}

void Channel::cancel(Completion& completion) const {
  if (completion.pending > 0) log.lanes().for_each([&](Lane& lane) { lane.cancel(completion); });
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
