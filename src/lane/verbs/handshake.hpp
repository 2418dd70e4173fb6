#pragma once

#include <array>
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

struct QueuePairAddress {
  std::array<std::uint8_t, 16> gid;
  std::uint32_t number;  // Zero where the rail is missing or down.
  std::uint32_t psn;
  std::uint16_t lid;
  std::uint16_t mtu;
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
  std::uint32_t has_work;  // connect: the sender is about to use the connection.
  std::uint64_t sender;    // Its lane's address.
  std::uint64_t half;
  std::uint64_t bound_to;  // The receiver's half, or zero.
  HalfAddress address;     // connect
  RailCounts received;     // close
};

}  // namespace sharp::verbs
