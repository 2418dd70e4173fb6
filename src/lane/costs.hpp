#pragma once

#include "base/bytes.hpp"
#include "topo/shape.hpp"

// What each lane takes and costs. Members choose their plans from these, so a change needs a new
// WireupHead::kWireVersion.
namespace sharp {

inline constexpr TransferCosts kSelfCosts{
    .latency_ns = 0,
    .message_ns = 10,
    .byte_ps = 10,
    .eager_limit = 1 * KiB,  // Beyond this, one copy beats two.
    .best_transfer = 4 * MiB,
    .max_transfer = 4 * MiB};

inline constexpr TransferCosts kShmCosts{
    .latency_ns = 150,
    .message_ns = 15,
    .byte_ps = 25,
    .shares_writes = true,
    .eager_limit = 256 * KiB,
    // The chunks in flight, as input, slot and output, should fit in L2.
    .best_transfer = 64 * KiB,
    .max_transfer = 256 * KiB};

// Those of a 100 Gb/s network, from data sheets.
inline constexpr TransferCosts kVerbsCosts{.latency_ns = 2000,
                                           .message_ns = 200,
                                           .byte_ps = 40,
                                           .eager_limit = 8 * KiB,
                                           .best_transfer = 512 * KiB,
                                           .max_transfer = 1 * MiB,
                                           // An estimate: each end takes its queue pairs through
                                           // five states, each a command to the firmware.
                                           .connect_ns = 500000};

// Those of an RDMA network too, which is where UCX is chosen.
inline constexpr TransferCosts kUcxCosts{.latency_ns = 2000,
                                         .message_ns = 300,
                                         .byte_ps = 40,
                                         .eager_limit = 8 * KiB,
                                         .best_transfer = 512 * KiB,
                                         .max_transfer = 1 * MiB};

// Those of an inner provider on a 100 Gb/s RDMA fabric. It matches tags, and may copy or register.
inline constexpr TransferCosts kFabricCosts{.latency_ns = 3000,
                                            .message_ns = 400,
                                            .byte_ps = 50,
                                            .eager_limit = 16 * KiB,
                                            .best_transfer = 512 * KiB,
                                            .max_transfer = 1 * MiB};

// Those of TCP, the slowest that the owner is likely to use.
inline constexpr TransferCosts kPeerCosts{
    .latency_ns = 6000,
    .message_ns = 2000,
    .byte_ps = 120,
    // Connections that compete for a port leave it idle at times. Allreduces on 4 and 8 hosts with
    // limited links took 4% to 16% longer than the ring, which sends the same bytes.
    .incast_percent = 10,
    .eager_limit = 64 * KiB,  // About where copying twice costs more than asking first.
    .best_transfer = 512 * KiB,
    .max_transfer = 1 * MiB};

// Those of a fragment that an aggregator is told of by TCP, and then sent by RDMA.
inline constexpr TransferCosts kVerbsUplinkCosts{.latency_ns = 2 * kPeerCosts.latency_ns,
                                                 .message_ns = 2 * kPeerCosts.message_ns,
                                                 .byte_ps = kVerbsCosts.byte_ps};

// What one thread of an aggregator can take in, a second, over TCP and over RDMA.
inline constexpr std::uint64_t kTcpSessionMegabits = 8'000;
inline constexpr std::uint64_t kVerbsSessionMegabits = 40'000;

}  // namespace sharp
