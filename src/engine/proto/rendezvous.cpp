#include "engine/proto/rendezvous.hpp"

#include <utility>

namespace sharp {

[[gnu::noinline]] bool RendezvousReceive::start(Channel& channel, Rank from, FlowIndex index,
                                                MutableBytes buffer, Span& record) {
  TransferLog& log = channel.log;
  Link& via = channel.routes.link(from, buffer.size());
  if (!cts_) {
    const std::uint64_t time = log.is_on() ? log.tracer().now() : 0;
    ClearToSend cts{};
    if (!is_accepted(via.expose(buffer, completion, cts), via, from)) return false;
    cts_ = cts;
    if (log.is_on()) {
      record = log.begin_record(from, Direction::receive, buffer.size(), time, via.path(cts));
    }
  }
  // It needs no credit, since a flow has one receive open at most.
  Flow& flow = channel.routes[from].flows[index];
  if (!channel.post(via, from, index, MessageKind::clear_to_send, flow.cts_sent, bytes_of(*cts_),
                    SendHint::fresh, completion)) {
    return false;
  }
  ++flow.cts_sent;
  return true;
}

[[gnu::noinline]] bool RendezvousReceive::has_landed(Channel& channel, Rank from, std::size_t size,
                                                     Span& record) const {
  if (completion.pending > 0 && completion.status == Status::ok) return false;
  record.end(completion.status);
  const Link& via = channel.routes.link(from, size);
  if (!is_accepted(completion.status, via, from)) return false;
  channel.log.count(via, Direction::receive, size);
  return true;
}

[[gnu::noinline]] bool RendezvousSend::put(Channel& channel, Rank to, FlowIndex index, Bytes data,
                                           Sends& sends) {
  Link& via = channel.routes.link(to, data.size());
  if (via_ == nullptr) {
    std::uint8_t& number = channel.routes[to].flows[index].cts_received;
    Message message;
    if (!channel.matcher.take(via, to, index, MessageKind::clear_to_send, number, sizeof cts_,
                              message)) {
      return false;
    }
    ++number;
    via_ = &via;
    cts_ = load<ClearToSend>(message.payload().data());
    message.release();
  }

  TransferLog& log = channel.log;
  const std::uint64_t time = log.is_on() ? log.tracer().now() : 0;
  const std::uint32_t pending = sends.pending;
  if (!is_accepted(via.put(cts_, data, sends), via, to)) return false;
  via_ = nullptr;
  if (log.is_on()) {
    log.record_send(to, data.size(), time, via.path(cts_), sends.pending == pending, sends);
  }
  log.count(via, Direction::send, data.size());
  return true;
}

void RendezvousSend::cancel() {
  if (via_ != nullptr) std::exchange(via_, nullptr)->decline(cts_);
}

}  // namespace sharp
