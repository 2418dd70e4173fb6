#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "lane/verbs/handshake.hpp"

namespace sharp::verbs {

// For each rail of this end, the peer's rail that it is connected to.
using Pairing = std::array<std::optional<std::size_t>, kMaxRails>;

// Whether the kinds of their addresses and their partitions would let two ports talk.
bool are_compatible(const QueuePairAddress& a, const QueuePairAddress& b);

// A GID has no netmask, so this is the usual one for IPv4. A wrong guess only loses a hint.
Gid subnet_of(const QueuePairAddress& port);

// Pairs rails that are up and reach each other. It takes the pairs that are near to both ends, or
// failing that to one, or failing that to neither. Ports in the same position go together first,
// since on a rail-optimised network they share a switch. Both ends get the same pairs.
// If no trial has shown what reaches what, it goes by subnets and positions.
Pairing pair_rails(const HalfAddress& own, const HalfAddress& peer);

}  // namespace sharp::verbs
