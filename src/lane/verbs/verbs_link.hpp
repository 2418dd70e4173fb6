#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/platform.hpp"
#include "lane/lane.hpp"
#include "lane/verbs/link_context.hpp"
#include "trace/tracer.hpp"

namespace sharp::verbs {

// All that concerns one peer. It holds a connection of the pool only while it needs one, and runs
// the protocol of handshake.hpp.
class VerbsLink final : public Link {
 public:
  VerbsLink(LinkContext& context, std::uint64_t peer, Link& setup);

  Status send(const Header& header, Bytes payload, SendHint hint, Completion& completion) override;
  // The links share their queues, so this gives the next message from any peer.
  bool receive(Message& message) override;
  DevicePoll poll_device() override;
  Status expose(MutableBytes buffer, Completion& completion, ClearToSend& cts) override;
  Status put(const ClearToSend& cts, Bytes data, Completion& completion) override;
  void decline(const ClearToSend& cts) override;
  TransferPath path(const ClearToSend& cts) const override;
  void abort(Loss /*loss*/) override { give_up(); }
  void cancel(Completion& completion);
  bool has_work() const { return queue_.size() > 0; }
  bool has_work_for(const Completion& completion) const {
    return has_work() && queue_.has_work_for(completion);
  }
  // The name appears in trace records only.
  void set_peer_name(std::uint64_t name);

  bool is_set_up_by(const Link& setup) const { return setup_ == &setup; }
  void on_handshake(const Handshake& message);
  // These two only record what happened, so they are safe to call while a connection drains.
  void on_sent(std::size_t rail, const ibv_wc& completion);
  void on_received(std::size_t rail);

  // Handles a deferred error, and posts what it can. Returns whether it needs calling again.
  bool advance();

  // For the pool.
  bool wants_connection() const {
    return connection_ == nullptr && !retry_at_ && (queue_.has_waiting() || peer_connect_);
  }
  void take_connection(Connection& connection);
  void close_connection(sharp_trace_ending ending = SHARP_ENDING_CLOSED) {
    release_connection(ending, true);
  }
  // The connection has nothing to do, as far as this end knows.
  bool is_idle() const {
    return established_ && !queue_.has_waiting() && !queue_.has_posted() && !peer_has_work_;
  }
  bool is_unanswered() const { return connection_ != nullptr && bound_to_ == 0; }
  bool is_answering() const { return peer_connect_.has_value(); }
  // It has not moved for a while, as when the peer is not polling.
  bool is_stalled(Time now);
  std::uint64_t last_used() const { return last_used_; }
  // The same at both ends, so that all agree on which connection goes first.
  std::uint64_t priority() const;

  // Whether it is in LinkContext::scheduled, and in the pool's queue.
  bool is_scheduled = false;
  bool is_queued_for_pool = false;

 private:
  static constexpr std::size_t kMaxQueued = 64;
  static constexpr Duration kFirstStallTimeout = std::chrono::milliseconds(250);

  Status send_staged(const Header& header, Bytes payload, Completion& completion);
  void on_send_error(std::size_t rail, const ibv_wc& completion);
  void submit();
  void on_connect(const Handshake& message);
  void on_close(const Handshake& close);
  void release_connection(sharp_trace_ending ending, bool tells_peer);
  void bind();
  void send_handshake(Handshake::Kind kind);
  void note_activity();
  void fail(const Error& cause);
  void forget_failures();
  void give_up();

  LinkContext* context_;
  std::uint64_t peer_;
  Link* setup_;
  SendQueue queue_;

  Connection* connection_ = nullptr;
  std::uint64_t half_ = 0;      // The number of this end's latest half.
  HalfAddress address_{};       // Its address.
  std::uint64_t bound_to_ = 0;  // The peer's half.
  bool established_ = false;    // The peer's half is bound to ours too.
  bool peer_has_work_ = false;  // Its `connect` said so, and none has arrived.
  RailCounts received_{};

  std::optional<Handshake> peer_connect_;  // Waiting for a connection.
  std::uint64_t oldest_live_half_ = 1;     // The peer's earlier halves have closed.

  std::optional<Error> deferred_error_;  // advance() handles it.
  std::uint32_t failures_ = 0;           // In a row.
  std::optional<Time> give_up_at_;
  std::optional<Time> retry_at_;  // It waits for the network until then.

  std::uint64_t peer_name_ = 0;
  Span record_;          // Of the connection.
  bool staged_ = false;  // The latest long transfer went through a staging buffer.

  std::uint64_t last_used_ = 0;
  std::optional<Time> inactive_since_;
  Duration stall_timeout_ = kFirstStallTimeout;
};

}  // namespace sharp::verbs
