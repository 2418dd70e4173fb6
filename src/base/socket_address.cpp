#include "base/socket_address.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace sharp {
namespace {

constexpr IpAddress kMappedIpv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr std::size_t kIpv4Offset = 12;

std::optional<SocketAddress> end_of(int socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage name{};
  socklen_t size = sizeof name;
  if (query(socket, reinterpret_cast<sockaddr*>(&name), &size) != 0) return std::nullopt;
  return SocketAddress::from_bytes(bytes_of(name));
}

}  // namespace

template <class Address>
SocketAddress SocketAddress::of(const Address& address, std::size_t size) {
  SocketAddress made;
  copy_bytes(&made.storage_, bytes_of(address));
  made.size_ = static_cast<socklen_t>(size);
  return made;
}

SocketAddress SocketAddress::ip(const IpAddress& host, std::uint16_t port, std::uint32_t scope) {
  if (std::equal(host.begin(), host.begin() + kIpv4Offset, kMappedIpv4.begin())) {
    return of(sockaddr_in{AF_INET, htons(port), load<in_addr>(&host[kIpv4Offset]), {}});
  }
  return of(sockaddr_in6{AF_INET6, htons(port), 0, load<in6_addr>(host.data()), scope});
}

SocketAddress SocketAddress::abstract(std::string_view name) {
  sockaddr_un address{AF_UNIX, {}};  // The null that stays first makes it abstract.
  const std::size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return of(address, offsetof(sockaddr_un, sun_path) + 1 + length);
}

std::vector<SocketAddress> SocketAddress::resolve(const std::string& host, std::uint16_t port) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw std::runtime_error(error == EAI_SYSTEM ? std::generic_category().message(errno)
                                                 : ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owned(found, ::freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    const Bytes name(reinterpret_cast<const std::byte*>(each->ai_addr), each->ai_addrlen);
    if (const auto ip = from_bytes(name)) addresses.push_back(*ip);
  }
  return addresses;
}

std::optional<SocketAddress> SocketAddress::from_bytes(Bytes name) {
  if (name.size() >= sizeof(sockaddr_in) && load<sa_family_t>(name.data()) == AF_INET) {
    return of(load<sockaddr_in>(name.data()));
  }
  if (name.size() >= sizeof(sockaddr_in6) && load<sa_family_t>(name.data()) == AF_INET6) {
    return of(load<sockaddr_in6>(name.data()));
  }
  return std::nullopt;
}

std::optional<SocketAddress> SocketAddress::near_end_of(int socket) {
  return end_of(socket, ::getsockname);
}

std::optional<SocketAddress> SocketAddress::far_end_of(int socket) {
  return end_of(socket, ::getpeername);
}

IpAddress SocketAddress::host() const {
  if (family() == AF_INET6) {
    const in6_addr address = load<sockaddr_in6>(&storage_).sin6_addr;
    return load<IpAddress>(&address);
  }
  IpAddress mapped = kMappedIpv4;
  copy_bytes(&mapped[kIpv4Offset], bytes_of(load<sockaddr_in>(&storage_).sin_addr));
  return mapped;
}

std::uint16_t SocketAddress::port() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  return ntohs(load<sockaddr_in>(&storage_).sin_port);
}

std::uint32_t SocketAddress::scope() const {
  return family() == AF_INET6 ? load<sockaddr_in6>(&storage_).sin6_scope_id : 0;
}

std::string SocketAddress::host_text() const {
  const IpAddress address = host();
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(family(), &address[family() == AF_INET ? kIpv4Offset : 0], text.data(), text.size());
  return text.data();
}

}  // namespace sharp
