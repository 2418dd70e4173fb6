#pragma once

#include <optional>
#include <utility>

#include "engine/proto/channel.hpp"

// The protocol for messages that are too long to send eagerly. The receiver exposes its buffer and
// sends a clear-to-send, with which the sender puts the data there. The calls are as in Channel.
namespace sharp {

class RendezvousReceive {
 public:
  void reset() { *this = {}; }
  // Repeat it until it returns true, which means that the clear-to-send is out.
  [[gnu::noinline]] bool start(Channel& channel, const FlowRef& from, MutableBytes buffer,
                               Span& record) {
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
    from.flow->note_sent();
    ++from.flow->cts_sent;
    return true;
  }

  [[gnu::noinline]] bool has_landed(Channel& channel, const FlowRef& from, std::size_t size,
                                    Span& record) const {
    if (completion.pending > 0 && completion.status == Status::ok) return false;
    record.end(completion.status);
    if (!is_accepted(completion.status, from)) return false;
    channel.log.count(*from.link, Direction::receive, size);
    return true;
  }

  Completion completion;

 private:
  std::optional<ClearToSend> cts_;
};

class RendezvousSend {
 public:
  // Repeat it until it returns true. The data then counts as pending in `sends`.
  [[gnu::noinline]] bool put(Channel& channel, const FlowRef& to, Bytes data, Sends& sends) {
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

  // Fails the receive whose clear-to-send has been taken and not used, if there is one.
  void cancel() {
    if (via_ != nullptr) std::exchange(via_, nullptr)->decline(cts_);
  }

 private:
  Link* via_ = nullptr;  // Null unless it has a clear-to-send.
  ClearToSend cts_{};
};

}  // namespace sharp
