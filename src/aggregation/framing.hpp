#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "aggregation/connection.hpp"
#include "aggregation/text.hpp"
#include "aggregation/wire.hpp"

namespace sharp::aggregation {

// The longest payload of a kind of frame.
constexpr std::uint32_t most_payload(Kind kind) {
  switch (kind) {
    case Kind::handshake:
    case Kind::end: return kMostText;
    case Kind::open: return sizeof(Request);
    case Kind::grant: return sizeof(Grant);
    case Kind::fragment:
    case Kind::result: return kMostFragment;
    case Kind::ping:
    case Kind::pong:
    case Kind::status: return 0;
    case Kind::report: return 16 * MiB;
    case Kind::lane: return 4 * KiB;
  }
  return 0;
}

// Cuts a stream of bytes into frames. It does no input or output, and allocates nothing.
//
// It throws Error for an unknown kind or a length beyond most_payload(), before the receiver is
// asked. The text completes "the other end ...". It is of no use after any exception.
class FrameDecoder {
 public:
  explicit FrameDecoder(Connection::Receiver& receiver) : receiver_(&receiver) {}

  // Also from within the receiver's arrived().
  void set_receiver(Connection::Receiver& receiver) { receiver_ = &receiver; }
  Connection::Receiver& receiver() const { return *receiver_; }
  // The receiver is not called again. Also from within its calls.
  void stop() { is_stopped_ = true; }
  bool is_stopped() const { return is_stopped_; }

  // Where the next bytes belong: the rest of a payload, which may be empty, and then the next head.
  std::array<MutableBytes, 2> space();
  // So many bytes have been written there.
  void advance(std::size_t count);
  // The same for bytes that lie elsewhere, and any number of them.
  void feed(Bytes bytes);

 private:
  [[noreturn]] void refuse_head() const;
  void start_frame();

  Connection::Receiver* receiver_;
  std::array<std::byte, sizeof(Frame)> head_{};
  std::size_t head_size_ = 0;
  Frame frame_;
  MutableBytes missing_;  // Of its payload.
  bool is_first_ = true;
  bool is_stopped_ = false;
};

}  // namespace sharp::aggregation
