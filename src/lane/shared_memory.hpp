#pragma once

#include <cstddef>
#include <cstdint>

#include "lane/lane.hpp"

// The capabilities of a lane whose peers map its memory.
namespace sharp {

// What memory holds when it is allocated.
enum class Contents : bool { zeros, any };

class SharedMemory : NonMovable {
 public:
  virtual ~SharedMemory() = default;

  // Buffers that peers can read and write in place. Throws Error.
  virtual std::byte* allocate(std::size_t size, Contents contents) = 0;
  // Returns whether allocate() gave it.
  virtual bool free(const void* memory) = 0;

  // Completes the zero-copy references that their readers have released, and helps with those that
  // the kernel copies.
  virtual void collect_references() = 0;
  // Whether ZeroCopyLink::send_private works, as far as is known. A join's links are probed for it.
  virtual bool has_single_copy() const = 0;
  // Whether some sender has run out of slots, and is stuck until the messages that this endpoint
  // holds are released or detached.
  virtual bool wants_slots_back() const = 0;
};

// Where the reader of a zero-copy reference may write one message of the same size, before it
// releases the reference. It is ignored unless it lies in memory from SharedMemory::allocate.
struct DirectWriteTarget {
  std::byte* place = nullptr;
  std::uint32_t number = 0;  // The caller's number for that message.
};

class ZeroCopyLink : NonMovable {
 public:
  virtual ~ZeroCopyLink() = default;

  // Sends a reference in place of the payload, if that lies in memory from SharedMemory::allocate
  // and the link has room. Returns whether it has. The send is pending until the reader releases
  // the message. Lane::cancel revokes it sooner, and Message::is_intact then tells the reader.
  virtual bool send_reference(const Header& header, Bytes payload, const DirectWriteTarget& target,
                              Completion& completion) = 0;

  // The same for a payload in any memory, of kShortestPrivate at least, which the kernel then
  // copies once. The message arrives as one that Message::needs_fetch.
  static constexpr std::size_t kShortestPrivate = 32 * KiB;
  virtual bool send_private(const Header& header, Bytes payload, Completion& completion) = 0;
  // Repeat it until it returns true, which means that the payload is at `target`. From the first
  // call until then the sender may write there, unless withdraw() returns true first. Throws Error.
  virtual bool fetch(const Message& message, std::byte* target) = 0;
  virtual bool withdraw(const Message& message) = 0;

  // The target that came with `reference`, if it is for this number and size and has not been
  // revoked; otherwise null. Its owner cannot have that memory back until end_direct_write().
  // A message in a slot that has no other reader is its own target.
  virtual std::byte* begin_direct_write(const Message& reference, std::uint32_t number,
                                        std::size_t size) = 0;
  virtual void end_direct_write(const Message& reference) = 0;
  // Sends the message whose payload has been written in that way. Returns whether there was room.
  virtual bool send_written(Message& reference, const Header& header) = 0;
};

}  // namespace sharp
