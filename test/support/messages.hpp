#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lane/lane.hpp"

namespace sharp::test {

inline std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed) {
  std::vector<std::byte> bytes(size);
  for (std::size_t i = 0; i < size; ++i) {
    bytes[i] = static_cast<std::byte>(seed * 131 + i * 7 + i / 251);
  }
  return bytes;
}

inline std::vector<std::byte> payload_of(const Message& message) {
  return {message.payload().begin(), message.payload().end()};
}

// Holds on to all that it is given.
struct Collector : MessageSink {
  void deliver(Message& message) override { messages.push_back(message); }

  void release_all() {
    for (Message& message : messages) message.release();
    messages.clear();
  }

  std::vector<Message> messages;
};

}  // namespace sharp::test
