#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "lane/verbs/ports.hpp"
#include "lane/verbs/receive_queue.hpp"

// How many connections a port can serve, and the completion queue that they need.
namespace sharp::verbs {

inline constexpr std::uint32_t kSendDepth = 32;  // Requests that one queue pair may have out.
// Every connection may have one request out. All further ones come from this allowance, which the
// lane's connections share, so a place in the pool costs one entry of the completion queue and not
// kSendDepth. With the largest default pool, that queue has just under 2048 entries.
inline constexpr std::size_t kSharedRequests = 500;

// Connections drain one at a time, so there is one marker.
constexpr std::size_t cq_entries(std::size_t connections) {
  return connections + kSharedRequests + ReceiveQueue::kMaxSlots + 1;
}

// The size that the user has asked for, or else this endpoint's share of the device's queue pairs:
// 128 ranks on one device leave half of them to others. It is raised to `least` as far as the
// device allows. Throws Error.
inline std::size_t pool_size(const Port& port, std::optional<std::size_t> asked,
                             std::size_t least = 0) {
  constexpr std::size_t kShares = 256;
  constexpr std::size_t kSmallest = 32;  // Twice the fan-in of the widest algorithm.
  constexpr std::size_t kLargest = 1024;

  const auto queue_pairs = static_cast<std::size_t>(port.limits.max_qp);
  const auto entries = static_cast<std::size_t>(port.limits.max_cqe);
  const std::size_t most = std::min(queue_pairs, entries - std::min(entries, cq_entries(0)));
  if (most < 2) {
    throw Error(Status::unsupported, "{} allows only {} queue pairs and {} completions in a queue",
                port.name, queue_pairs, entries);
  }
  if (asked > most) {
    throw Error(Status::exceeds_limit,
                "FI_SHARP_MAX_CONNECTIONS is more than the {} that {} can serve", most, port.name);
  }
  const std::size_t usual = asked.value_or(std::clamp(queue_pairs / kShares, kSmallest, kLargest));
  return std::min(most, std::max(usual, least));
}

}  // namespace sharp::verbs
