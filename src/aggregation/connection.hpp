#pragma once

#include <sys/epoll.h>

#include <cstdint>

#include "aggregation/wire.hpp"
#include "base/non_movable.hpp"

namespace sharp::aggregation {

// What to ask of epoll for a connection's socket.
inline constexpr std::uint32_t kSocketEvents = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET;

// Frames between a host and an aggregator, as either end sees them. No call blocks. A failure
// throws Error, as does the other end's closing, and after that only drain() may follow.
//
// Fragments and results may overtake each other and the other kinds, which stay in order.
class Connection : NonMovable {
 public:
  // It may send from these calls, and may throw Error.
  class Receiver {
   public:
    // Where the payload is to go: exactly `frame.size` bytes. It is asked before anything is
    // allocated or read for a frame, for an empty one too.
    virtual MutableBytes place(const Frame& frame) = 0;
    virtual void arrived(const Frame& frame) = 0;
    // The payload of a fragment or a result is no longer needed. Any fragment or result that the
    // other end sends after receiving it is placed after this call, which may come from send().
    virtual void sent(const Frame& /*frame*/) {}

   protected:
    ~Receiver() = default;
  };

  virtual ~Connection() = default;

  // It copies the payload, except that of a fragment or a result.
  virtual void send(const Frame& frame, Bytes payload) = 0;
  // Does what can be done. Call it when socket() has become readable or writable, as an
  // edge-triggered epoll tells, and again and again while needs_polling().
  virtual void advance() = 0;
  // Optional: the events that epoll has just reported, out of kSocketEvents. They save the next
  // advance() a system call.
  virtual void note_events(std::uint32_t /*events*/) {}
  virtual int socket() const = 0;
  virtual bool needs_polling() const = 0;
  // Ends it. Returns whether nothing can touch the buffers that it was given any more. Until then,
  // call it again.
  virtual bool drain() = 0;
};

}  // namespace sharp::aggregation
