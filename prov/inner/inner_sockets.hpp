#pragma once

#include "base/socket_address.hpp"

namespace sharp::prov {

// A provider on TCP holds on to a transfer's buffer until the kernel gives up on the connection,
// which takes a quarter of an hour, and libfabric has no call to end it sooner. This finds the
// connections made to `other` among the process's sockets, and shuts them down. Those that were
// accepted do not show which endpoint they lead to: with `own`, all from that host to there go too.
void shut_down_connections(const SocketAddress& other, const std::optional<SocketAddress>& own);

}  // namespace sharp::prov
