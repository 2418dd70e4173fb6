#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"

namespace sharp {

// IPv6, or IPv4 mapped into it.
using IpAddress = std::array<std::uint8_t, 16>;

// An address as the socket calls take it: of IP, or in Unix's abstract namespace.
class SocketAddress {
 public:
  // `scope` is the interface of a link-local address.
  static SocketAddress ip(const IpAddress& host, std::uint16_t port, std::uint32_t scope = 0);
  // It leaves no file behind, and reaches one network namespace.
  static SocketAddress abstract(std::string_view name);

  // The TCP addresses of a host. Throws std::runtime_error, with the resolver's words alone.
  static std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port);

  // These are empty unless the address is one of IP.
  static std::optional<SocketAddress> from_bytes(Bytes name);
  static std::optional<SocketAddress> near_end_of(int socket);
  static std::optional<SocketAddress> far_end_of(int socket);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return size_; }
  int family() const { return storage_.ss_family; }

  // For IP.
  IpAddress host() const;
  std::uint16_t port() const;
  std::uint32_t scope() const;
  std::string host_text() const;

 private:
  template <class Address>
  static SocketAddress of(const Address& address, std::size_t size = sizeof(Address));

  sockaddr_storage storage_{};
  socklen_t size_ = 0;
};

}  // namespace sharp
