#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "aggregation/connection.hpp"
#include "aggregation/framing.hpp"
#include "base/descriptor.hpp"
#include "base/platform.hpp"
#include "base/uninherited.hpp"

namespace sharp::aggregation {

// A Connection on a TCP socket, which a forked child does not inherit. Payloads are read straight
// into place, and written from where they are. One thread at a time may use it.
//
// The text of its own errors completes "the other end ...", as in "closed the connection". A
// failure of the socket is thrown only by advance(), after all that had arrived. send() throws what
// the receiver's sent() throws, or if the other end asks for more than it reads.
class TcpConnection final : public Connection {
 public:
  // The socket has been made with SOCK_CLOEXEC.
  TcpConnection(Descriptor socket, Receiver& receiver);

  void send(const Frame& frame, Bytes payload) override;
  // It reads a bounded amount. If there may be more, needs_polling() is true afterwards.
  void advance() override;
  void note_events(std::uint32_t events) override { events_ = events_.value_or(0) | events; }
  int socket() const override { return socket_ ? socket_->get() : -1; }
  bool needs_polling() const override { return has_unread_; }
  // Closes the socket, and is always true. The receiver may call it.
  bool drain() override;

  // These two are also for the receiver's arrived(). The next frame goes to the new receiver.
  void set_receiver(Receiver& receiver) { decoder_.set_receiver(receiver); }
  // advance() reads no more, and leaves needs_polling() true. The next head may have been read with
  // this frame's payload, and then still reaches the receiver.
  void pause() { is_paused_ = true; }

  // Whether the kernel has all that has been sent.
  bool is_flushed() const { return first_ == queue_.size(); }

  // Sends `end` in place of all that has not begun to leave. From now on no buffer is touched and
  // the receiver, which may call this, is not called. advance() discards what arrives, and throws
  // once the other end has closed. Closing before that may cost the other end the reason.
  void end(std::string_view reason);

  // Makes the kernel probe the other host while the connection is idle, and fail the connection
  // when that host has not answered for `limit`.
  void keep_alive(Duration limit);
  // Whether the other host has left data or probes unanswered for that limit, which the kernel
  // would bear for many minutes. A host whose process merely does not read is never cut off. Call
  // it once or twice a second, after keep_alive().
  bool is_cut_off(Time now);

 private:
  struct Outgoing {
    Frame frame;
    Bytes lent;                   // The payload of a fragment or a result.
    std::vector<std::byte> copy;  // That of any other kind.

    Bytes payload() const { return copy.empty() ? lent : Bytes(copy); }
  };

  void enqueue(const Frame& frame, Bytes payload);
  void flush();
  void write_some(int fd);
  void retire(std::size_t written);
  void receive(bool trusts_short_read);

  std::optional<UninheritedDescriptor> socket_;
  FrameDecoder decoder_;
  std::optional<std::uint32_t> events_;
  bool has_unread_ = false;
  bool is_paused_ = false;

  std::vector<Outgoing> queue_;
  std::size_t first_ = 0;    // Those before it have left.
  std::size_t written_ = 0;  // Of that frame.
  std::size_t copies_ = 0;   // Bytes in the queue, of the frames that are not lent.
  bool is_flushing_ = false;
  bool is_full_ = false;  // The socket takes no more until epoll says so.
  int write_error_ = 0;

  Duration silence_limit_{};
  std::optional<Time> unanswered_since_;
};

}  // namespace sharp::aggregation
