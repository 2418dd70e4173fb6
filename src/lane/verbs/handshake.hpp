#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "lane/verbs/ports.hpp"

// The control messages with which two ends set up a connection, over the set-up lane.
//
// Each end makes its own half of a connection (its queue pairs), and numbers its halves from 1. It
// sends `connect` with its half's address, binds the half to the address in the peer's `connect`,
// and sends `connect` again to say so. It may post work once the peer has said the same. When the
// first two messages cross, the end with the lower address binds first. If both did, each could go
// on for ever binding to a half that the other has just closed.
//
// Either end may close its half at any time, and the other then closes its own. Each says how many
// requests it has received, so both know exactly which of theirs to post again.
namespace sharp::verbs {

// A bit for each rail of one end.
using RailSet = std::uint8_t;
// For each rail of one end, the rails of the other that it reaches.
using Reach = std::array<RailSet, kMaxRails>;

constexpr bool has_rail(RailSet set, std::size_t rail) {
  return (set & (1U << rail)) != 0;
}
constexpr void add_rail(RailSet& set, std::size_t rail) {
  set |= static_cast<RailSet>(1U << rail);
}

struct QueuePairAddress {
  Gid gid;
  std::uint32_t number;  // Zero where the rail is missing or down.
  std::uint32_t psn;
  std::uint16_t lid;
  std::uint16_t pkey;
  std::uint8_t mtu;
  std::uint8_t gid_type;
  std::uint8_t position;
  std::uint8_t is_near;
  RailSet reaches;         // Of the receiver's rails, as far as the sender knows.
  std::uint8_t gid_index;  // For the sender's own use.
  std::uint8_t rails;      // How many the sender has, with those that are down.
  std::uint8_t unused;
};

using HalfAddress = std::array<QueuePairAddress, kMaxRails>;
using RailCounts = std::array<std::uint64_t, kMaxRails>;

struct Handshake {
  enum class Kind : std::uint32_t {
    connect,
    close,
    refuse,  // The sender keeps failing to make a half for the one that it names in `bound_to`.
  };

  Kind kind;
  // connect: the sender is about to use the connection. close: it has requests in doubt.
  std::uint32_t has_work;
  std::uint64_t sender;  // Its lane's address.
  std::uint64_t half;
  std::uint64_t bound_to;  // The receiver's half, or zero.
  HalfAddress address;     // connect
  RailCounts received;     // close: by the receiver's rails.
};

}  // namespace sharp::verbs
