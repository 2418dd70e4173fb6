#pragma once

#include "base/socket_address.hpp"

namespace sharp::prov {

// A provider on TCP holds on to a transfer's buffer until the kernel gives up on the connection,
// which takes a quarter of an hour, and libfabric has no call to end it sooner. This finds the
// sockets between two of its endpoints among the process's own, and shuts them down. Those that
// `own` has accepted do not show which endpoint of the other host they lead to, so all go.
void shut_down_connections(const SocketAddress& own, const SocketAddress& other);

}  // namespace sharp::prov
