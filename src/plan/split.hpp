#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "topo/shape.hpp"

// How a vector is shared between aggregators and the hosts' own exchange.
namespace sharp {

// Shares are in parts of this.
inline constexpr std::uint32_t kWholeShare = 1024;

// The most members of a team to which one sends its vote in a round, and itself.
inline constexpr Rank kVoteRadix = 8;

inline constexpr std::uint32_t kRoundsOfPieces = 4;  // See piece_size().

// The aggregators that a team can use, together.
struct AggregatorCapacity {
  std::uint64_t megabits = 0;  // A second.
  // So many of the team's fragments keep them all busy: one for each link, or more where one thread
  // cannot fill it.
  std::uint32_t width = 0;
  std::size_t fragment_size = 0;  // The most.
  TransferCosts costs{};          // Of a fragment or a result, to a host.

  // So many bytes of a chunk are dealt to the sessions in pieces of at most this size. Longer
  // pieces would leave some links idle. A chunk that goes alone, as the first and the last do, or
  // that has stripes, `has_rounds`: it gives each link several pieces, so that results come back
  // while operands still go out. But a piece and its result take the processor no longer than the
  // link, at `byte_ps`.
  std::size_t piece_size(std::size_t bytes, bool has_rounds, std::uint64_t byte_ps) const {
    constexpr std::size_t kLeastPiece = 8 * 1024UL;
    const std::size_t least =
        std::max<std::size_t>(kLeastPiece, 2000 * costs.message_ns / std::max(byte_ps, 1UL));
    const std::size_t pieces = std::size_t{width} * (has_rounds ? kRoundsOfPieces : 1);
    // In whole lines, or cutting between elements would leave one piece more.
    const std::size_t even = ((bytes - 1) / pieces / kCacheLine + 1) * kCacheLine;
    return std::min(std::max(even, least), fragment_size);
  }
};

struct Split {
  std::uint32_t share = 0;  // The aggregators'.
  std::uint64_t unaided_ps = 0;
  std::uint64_t aided_ps = 0;
};

// The share at which the aggregators' links and the hosts' take equally long (Jiang et al., 2020).
// If the former are together k times as fast as one of the latter, a share s of the vector takes
// them sp/k, and takes each host s + (1 - s) 2(p - 1)/p. `links` is k times kWholeShare.
constexpr std::uint32_t balanced_share(std::uint64_t hosts, std::uint64_t links) {
  if (links >= hosts * kWholeShare) return kWholeShare;
  return static_cast<std::uint32_t>(2 * links * (hosts - 1) * kWholeShare /
                                    (hosts * hosts * kWholeShare + links * (hosts - 2)));
}

}  // namespace sharp
