#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/non_movable.hpp"

namespace sharp {

// The caller's header. A lane delivers it with the payload and never looks inside.
struct Header {
  std::array<std::uint64_t, 2> words;

  friend bool operator==(const Header&, const Header&) = default;
};

// The longest payload of the short tier: what a cache line holds beside a flag and the header.
inline constexpr std::size_t kShortLimit = 40;

class Link;
struct Message;

// Keeps the memory in which the payloads of received messages lie.
class PayloadOwner : NonMovable {
 public:
  virtual ~PayloadOwner() = default;
  virtual void release(const Message& message) noexcept = 0;
  // Whether that memory is the application's, and not the lane's.
  virtual bool is_zcopy() const { return false; }
  // These two are for zero-copy references: see ZeroCopyLink.
  virtual bool is_intact(const Message& /*message*/) const { return true; }
  virtual bool offers_direct_write(const Message& /*message*/) const { return false; }
};

// A message that has arrived. A short payload is part of it. A longer one stays in its owner's
// memory until release(). Messages may be released in any order.
struct Message {
  Header header;
  std::array<std::byte, kShortLimit> short_payload;
  std::uint32_t size;
  Link* from;
  PayloadOwner* owner;  // Null for a short payload.
  const std::byte* data;
  std::uint32_t slot;  // For the owner's use.

  Bytes payload() const { return {owner != nullptr ? data : short_payload.data(), size}; }

  // Its payload is in another process: see ZeroCopyLink::fetch.
  bool needs_fetch() const { return owner != nullptr && data == nullptr; }
  // Ask after reading the payload. False if its sender has revoked it meanwhile.
  bool is_intact() const { return owner == nullptr || owner->is_intact(*this); }
  bool offers_direct_write() const { return owner != nullptr && owner->offers_direct_write(*this); }

  void release() noexcept {
    if (owner != nullptr) owner->release(*this);
    owner = nullptr;
    size = 0;
  }

  // Moves the payload to the heap, so that the lane has its slot back.
  void detach();
};

}  // namespace sharp
