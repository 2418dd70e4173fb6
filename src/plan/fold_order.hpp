#pragma once

#include <bit>
#include <cstdint>

#include "base/collective.hpp"

namespace sharp {

// The order in which an exchange among hosts combines their operands. An aggregator folds in the
// same order, so a result has the same bits wherever it was computed.
enum class FoldOrder : std::uint8_t {
  ring,  // From left to right, going round from some host.
  tree,  // As recursive doubling and halving do, whatever that host.
};

// Calls `combine(left, right)` with the numbers of two hosts. It must leave the reduction of their
// operands, rounded, in the place of the left one. Returns the place that ends with the result.
template <class Combine>
Rank fold(FoldOrder order, Rank hosts, Rank first, Combine combine) {
  if (order == FoldOrder::ring) {
    for (Rank step = 1; step < hosts; ++step) combine(first, (first + step) % hosts);
    return first;
  }
  const Rank core = std::bit_floor(hosts);
  for (Rank host = core; host < hosts; ++host) combine(host - core, host);
  for (Rank stride = 1; stride < core; stride *= 2) {
    for (Rank host = 0; host < core; host += 2 * stride) combine(host, host + stride);
  }
  return 0;
}

}  // namespace sharp
