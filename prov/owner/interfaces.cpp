#include "prov/owner/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <unistd.h>

#include <memory>

#include "base/status.hpp"

namespace sharp::prov {
namespace {

IpAddress host_in(const sockaddr* address) {
  const std::size_t size =
      address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  const auto socket =
      SocketAddress::from_bytes({reinterpret_cast<const std::byte*>(address), size});
  return socket ? socket->host() : IpAddress{};
}

}  // namespace

bool Interface::has_in_subnet(const IpAddress& other) const {
  for (std::size_t i = 0; i < other.size(); ++i) {
    if (((address[i] ^ other[i]) & mask[i]) != 0) return false;
  }
  return true;
}

bool is_interface(const std::string& name) {
  return !name.empty() && ::if_nametoindex(name.c_str()) != 0;
}

std::vector<Interface> find_interfaces(const std::string& name) {
  const bool is_named = is_interface(name);
  if (!name.empty() && !is_named &&
      ::access(("/sys/class/infiniband/" + name).c_str(), F_OK) != 0) {
    throw Error(Status::invalid, "FI_SHARP_IFACE=\"{}\" is not an interface of this host", name);
  }

  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, ::freeifaddrs);
  std::vector<Interface> ipv4;
  std::vector<Interface> ipv6;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr ||
        (entry->ifa_flags & IFF_RUNNING) == 0 ||
        (is_named ? name != entry->ifa_name : (entry->ifa_flags & IFF_LOOPBACK) != 0)) {
      continue;
    }
    const int family = entry->ifa_addr->sa_family;
    if (family == AF_INET ||
        (family == AF_INET6 && load<sockaddr_in6>(entry->ifa_addr).sin6_scope_id == 0)) {
      (family == AF_INET ? ipv4 : ipv6)
          .push_back({host_in(entry->ifa_addr), host_in(entry->ifa_netmask)});
    }
  }
  return ipv4.empty() ? ipv6 : ipv4;
}

}  // namespace sharp::prov
