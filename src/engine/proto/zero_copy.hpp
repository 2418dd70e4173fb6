#pragma once

#include <vector>

#include "engine/proto/channel.hpp"
#include "lane/shared_memory.hpp"

namespace sharp {

// The data messages of one chunk that need no staging copy: see ZeroCopyLink. They take the same
// credits and numbers as eager ones. A call that returns false has changed nothing, and the message
// can then be sent in the ordinary way.
class ZeroCopy {
 public:
  // Below this, a copy costs less than waiting for the reader.
  static constexpr std::size_t kShortest = 16 * KiB + 1;

  // Sends a reference to the payload. The target's number counts from the next message to be
  // received from `to`.
  bool send_reference(Channel& channel, const FlowRef& to, Bytes payload, DirectWriteTarget target);

  // The same for a payload that the kernel is to copy.
  bool send_private(Channel& channel, const FlowRef& to, Bytes payload);

  // Takes over a reference that has been read and that offers a direct write. Its target is good
  // for the chunk's next message to that rank.
  void keep_target(Rank from, Message& reference);
  // Writes the payload into the kept target, and sends the message that says so.
  bool send_direct(Channel& channel, const FlowRef& to, Bytes payload, Sends& sends);
  // Has `write(place)` produce that payload ahead of those two calls, which saves the copy.
  template <class Write>
  bool write_early(const FlowRef& to, const Message& reference, Write write) {
    if (!write_into(reference, to.flow->sent, reference.size, write)) {
      return false;
    }
    written_for_ = to.peer;
    return true;
  }

  // Whether the chunk has sent a payload that lies in a shared buffer.
  bool has_lent() const { return has_lent_; }
  bool has_written_for(Rank peer) const { return written_for_ == peer; }

  // Releases the unused targets. Returns whether the readers have released all the references.
  bool finish(const Channel& channel);

  Sends references;  // The chunk waits for these at its end, and not in each round.

 private:
  static constexpr Rank kNobody = UINT32_MAX;

  struct Target {
    Rank owner;
    Message reference;
  };

  template <class Write>
  static bool write_into(const Message& reference, std::uint16_t number, std::size_t size,
                         Write write) {
    ZeroCopyLink& link = *reference.from->zero_copy();
    std::byte* place = link.begin_direct_write(reference, number, size);
    if (place == nullptr) return false;
    write(place);
    link.end_direct_write(reference);
    return true;
  }

  std::vector<Target> targets_;
  Rank written_for_ = kNobody;
  bool has_lent_ = false;
};

}  // namespace sharp
