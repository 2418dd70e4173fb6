#pragma once

#include <cstdint>

#include "lane/verbs/handshake.hpp"
#include "lane/verbs/rail.hpp"

// The states of a reliable queue pair, and the attributes that each takes. All throw Error.
namespace sharp::verbs {

// The address of a rail, without a queue pair. Its MTU is zero if the port is not active, or
// has lost its GID.
QueuePairAddress address_of(const Rail& rail);

// From RESET to INIT. Completes `address`, with a fresh PSN: a delayed packet of an earlier
// connection would be taken for new if it were the same.
void initialize(const Rail& rail, ibv_qp* qp, Platform& platform, QueuePairAddress& address);

// From INIT to RTS. The Error has Status::unreachable if the system finds no route.
void connect_to(const Rail& rail, ibv_qp* qp, const QueuePairAddress& own,
                const QueuePairAddress& peer, const PathOptions& path);

}  // namespace sharp::verbs
