#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "plan/plan.hpp"

namespace sharp {

inline constexpr std::uint32_t kMostStripes = 32;

// The chunks of an allreduce whose plan has stripes, in elements.
//
// A host keeps k aggregators busy only with 2k fragments in flight, which is far more than a few
// chunks of recursive halving hold. So a chunk may have several stripes, each laid out as a whole
// chunk otherwise is. The hosts exchange them one after the other, in messages of the usual length,
// while the aggregators have their share of all.
//
// The first chunk goes alone and would fill no pipeline. So it is short, has one stripe, and stays
// on the hosts. The others are equal, and all flows have equally many.
struct StripedCut {
  // `stripe` is the layout of one, and has an element for each block in a message of `transfer`.
  StripedCut(const Layout& stripe, std::uint32_t stripes, std::size_t transfer, std::size_t count,
             std::size_t element_size) {
    const auto divide_up = [](std::size_t all, std::size_t each) {
      return (all + each - 1) / each;
    };
    const std::size_t limit = stripe.chunk_elements(transfer, element_size);
    const std::size_t line = divide_up(kCacheLine, element_size);
    first = std::min({stripe.blocks * line, limit, count});
    const std::size_t rest = std::max<std::size_t>(count - first, 1);
    const std::size_t chunks = divide_up(rest, limit * stripes * kChunksInFlight) * kChunksInFlight;
    later = std::min(divide_up(rest, chunks * line) * line, limit * stripes);
    later_chunks = divide_up(count - first, later);
  }

  std::size_t first;
  std::size_t later;
  std::size_t later_chunks;
};

}  // namespace sharp
