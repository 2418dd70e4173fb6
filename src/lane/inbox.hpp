#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "base/copy.hpp"
#include "base/queue.hpp"
#include "lane/lane.hpp"

namespace sharp {

// Numbered receive buffers of one size, and the queue of messages that have landed in them: the
// receiving half of a lane that keeps its slots in private memory.
class Inbox final : public PayloadOwner {
 public:
  Inbox(std::size_t slot_size, std::uint32_t initial_slots)
      : slot_size_(slot_size), arrived_(initial_slots) {
    while (slots_.size() < initial_slots) grow();
  }

  std::uint32_t take_slot() {
    if (free_.empty()) grow();
    const std::uint32_t slot = free_.back();
    free_.pop_back();
    return slot;
  }

  MutableBytes memory(std::uint32_t slot) const { return {slots_[slot].get(), slot_size_}; }
  void free_slot(std::uint32_t slot) noexcept { free_.push_back(slot); }

  // Queues a message whose payload lies in `slot`, and takes the slot over.
  void push(Link& from, const Header& header, Bytes payload, std::uint32_t slot) {
    Message message{header,         {},  static_cast<std::uint32_t>(payload.size()), &from, this,
                    payload.data(), slot};
    if (payload.size() <= kShortLimit) {
      copy_bytes(message.short_payload.data(), payload);
      message.owner = nullptr;
      free_slot(slot);
    }
    arrived_.push(message);
  }

  // The same for a payload of at most kShortLimit bytes, which needs no slot.
  void push_short(Link& from, const Header& header, Bytes payload) {
    Message& message = arrived_.push_unset();
    message.header = header;
    copy_short(message.short_payload.data(), payload);
    message.size = static_cast<std::uint32_t>(payload.size());
    message.from = &from;
    message.owner = nullptr;
  }

  std::size_t waiting() const { return arrived_.size(); }

  bool pop(Message& message) {
    if (arrived_.empty()) return false;
    message = arrived_.front();
    arrived_.pop();
    return true;
  }

  bool deliver_to(MessageSink& sink) {
    const bool any = !arrived_.empty();
    for (Message message; pop(message);) sink.deliver(message);
    return any;
  }

  void release(const Message& message) noexcept override { free_slot(message.slot); }

 private:
  void grow() {
    if (free_.capacity() <= slots_.size()) free_.reserve(2 * slots_.size() + 1);
    slots_.push_back(allocate_storage(slot_size_));
    free_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
  }

  std::size_t slot_size_;
  std::vector<Storage> slots_;
  std::vector<std::uint32_t> free_;  // Has room for every slot, so that freeing one cannot fail.
  Queue<Message> arrived_;
};

}  // namespace sharp
