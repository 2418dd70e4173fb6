#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "aggregation/wire.hpp"
#include "plan/split.hpp"
#include "topo/shape.hpp"

// What a group asks of an aggregator in a Request.
namespace sharp::aggregation {

// An aggregator keeps an operand from every host for each fragment, so more hosts ask for shorter
// ones.
inline std::uint32_t wanted_fragment_size(const Shape& shape) {
  return static_cast<std::uint32_t>(std::clamp<std::size_t>(
      std::min(std::bit_floor(16 * MiB / shape.hosts()), shape.pipelined_size()), kLeastFragment,
      kMostFragment));
}

// So many fragments cover a chunk of the ring, and the rounds of another. But a session should fit
// in what an aggregator grants by default, and each flow has a window of its own.
inline std::uint32_t wanted_window(const Shape& shape, std::size_t sessions) {
  const std::size_t useful =
      std::max<std::size_t>(std::bit_ceil((shape.hosts() - 1) / sessions + 1), kRoundsOfPieces);
  const std::size_t affordable =
      std::bit_floor(32 * MiB / shape.hosts() / wanted_fragment_size(shape));
  return static_cast<std::uint32_t>(std::min({useful, affordable, std::size_t{kMostWindow}}));
}

}  // namespace sharp::aggregation
