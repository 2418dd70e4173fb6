#include "engine/proto/rendezvous.hpp"

#include <utility>

namespace sharp {

[[gnu::noinline]] bool RendezvousReceive::start(Channel& channel, const FlowRef& from,
                                                MutableBytes buffer, Span& record) {
  TransferLog& log = channel.log;
  if (!cts_) {
    const std::uint64_t time = log.is_on() ? log.tracer().now() : 0;
    ClearToSend cts{};
    if (!is_accepted(from.link->expose(buffer, completion, cts), from)) return false;
    cts_ = cts;
    if (log.is_on()) {
      record =
          log.begin_record(from, Direction::receive, buffer.size(), time, from.link->path(cts));
    }
  }
  // It needs no credit, since a flow has one receive open at most.
  if (!channel.post(from, MessageKind::clear_to_send, from.flow->cts_sent, bytes_of(*cts_),
                    SendHint::fresh, completion)) {
    return false;
  }
  ++from.flow->cts_sent;
  return true;
}

[[gnu::noinline]] bool RendezvousReceive::has_landed(Channel& channel, const FlowRef& from,
                                                     std::size_t size, Span& record) const {
  if (completion.pending > 0 && completion.status == Status::ok) return false;
  record.end(completion.status);
  if (!is_accepted(completion.status, from)) return false;
  channel.log.count(*from.link, Direction::receive, size);
  return true;
}

[[gnu::noinline]] bool RendezvousSend::put(Channel& channel, const FlowRef& to, Bytes data,
                                           Sends& sends) {
  if (via_ == nullptr) {
    Message message;
    if (!channel.matcher.take(to, MessageKind::clear_to_send, to.flow->cts_received, sizeof cts_,
                              message)) {
      return false;
    }
    ++to.flow->cts_received;
    via_ = to.link;
    cts_ = load<ClearToSend>(message.payload().data());
    message.release();
  }

  TransferLog& log = channel.log;
  const std::uint64_t time = log.is_on() ? log.tracer().now() : 0;
  const std::uint32_t pending = sends.pending;
  if (!is_accepted(to.link->put(cts_, data, sends), to)) return false;
  via_ = nullptr;
  if (log.is_on()) {
    log.record_send(to, data.size(), time, to.link->path(cts_), sends.pending == pending, sends);
  }
  log.count(*to.link, Direction::send, data.size());
  return true;
}

void RendezvousSend::cancel() {
  if (via_ != nullptr) std::exchange(via_, nullptr)->decline(cts_);
}

}  // namespace sharp
