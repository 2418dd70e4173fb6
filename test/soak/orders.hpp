#pragma once

#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

// What the soak's supervisor and its workers tell each other, over a socket of whole messages.
namespace sharp::soak {

inline constexpr std::size_t kMostRanks = 64;
inline constexpr std::size_t kNobody = SIZE_MAX;

using Name = std::array<std::byte, 64>;

// One round of work, all of which follows from the seed.
struct Orders {
  std::uint64_t seed = 0;
  std::size_t ranks = 0;
  std::size_t victim = kNobody;  // It is killed at some moment, and replaced afterwards.
  std::array<Name, kMostRanks> names{};
};

struct Report {
  std::size_t right = 0;  // Collectives.
  std::size_t failed = 0;
  std::int64_t last_failure = 0;  // On the steady clock, in nanoseconds.
  std::size_t memory = 0;
  std::size_t descriptors = 0;
};

template <class T>
void tell(int socket, const T& message) {
  if (::send(socket, &message, sizeof message, MSG_NOSIGNAL) != sizeof message) {
    throw std::runtime_error("a process has ended");
  }
}

template <class T>
T hear(int socket) {
  T message{};
  if (::recv(socket, &message, sizeof message, 0) != sizeof message) {
    throw std::runtime_error("a process has ended, or hangs");
  }
  return message;
}

// Sends its Name. Then, for each Orders, says when it has met the others, and sends a Report.
void work(int socket, std::size_t rank);

}  // namespace sharp::soak
