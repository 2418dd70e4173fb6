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

  // Completes the zero-copy references that their readers have released.
  virtual void collect_references() = 0;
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

  // The target that came with `reference`, if it is for this number and size and has not been
  // revoked; otherwise null. Its owner cannot have that memory back until end_direct_write().
  virtual std::byte* begin_direct_write(const Message& reference, std::uint32_t number,
                                        std::size_t size) = 0;
  virtual void end_direct_write() = 0;
  // Sends the message whose payload has been written in that way. Returns whether there was room.
  virtual bool send_written(const Message& reference, const Header& header) = 0;
};

}  // namespace sharp
