#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace sharp {

// For an option without which the socket still works.
inline void set_socket_option(int socket, int level, int option, int value) {
  ::setsockopt(socket, level, option, &value, sizeof value);
}

// Has the kernel probe a connection every second while it is idle.
inline void start_keepalive(int socket) {
  set_socket_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
}

}  // namespace sharp
