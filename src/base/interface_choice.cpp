#include "base/interface_choice.hpp"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <tuple>
#include <utility>

#include "base/descriptor.hpp"

namespace sharp {
namespace {

using InterfaceMerit = std::tuple<Reach, bool, bool, std::uint32_t, unsigned>;

InterfaceMerit merit_of(const Interface& interface) {
  return {interface.reach, interface.subnet.is_ipv4(), interface.has_default_route,
          interface.megabits, ~interface.index};
}

// A faster network may be one that other hosts lack, so a small gain is not worth that risk.
bool is_fabric_beside(const Interface& fabric, const Interface& usual) {
  constexpr std::uint32_t kSlowestFabric = 10'000;
  constexpr std::uint32_t kLeastRatio = 10;
  if (fabric.reach != Reach::network || usual.reach < Reach::namespaces) return false;
  if (fabric.is_infiniband && !usual.is_infiniband) return fabric.megabits > usual.megabits;
  return usual.megabits > 0 && fabric.megabits >= kSlowestFabric &&
         fabric.megabits / kLeastRatio >= usual.megabits;
}

const char* describe_reach(Reach reach) {
  switch (reach) {
    case Reach::down: return "is down or has no carrier";
    case Reach::loopback: return "is loopback";
    case Reach::this_host: return "has no way out of this host";
    case Reach::link_local: return "is link-local or on USB";
    case Reach::tunnel: return "is a tunnel";
    case Reach::namespaces: return "is a bridge to other namespaces";
    case Reach::veth: return "leads to another namespace";
    case Reach::network: break;
  }
  return "leads to a network";
}

}  // namespace

std::vector<Interface> rank_interfaces(std::vector<Interface> interfaces,
                                       const std::optional<IpAddress>& route) {
  std::multimap<std::pair<bool, InterfaceMerit>, Interface, std::greater<>> sorted;
  for (const Interface& each : interfaces) {
    sorted.emplace(std::pair(each.subnet.address == route, merit_of(each)), each);
  }
  interfaces.clear();
  for (const auto& [merit, each] : sorted) interfaces.push_back(each);

  auto best = interfaces.begin();
  for (auto each = interfaces.begin(); each != interfaces.end(); ++each) {
    if (is_fabric_beside(*each, interfaces.front()) && each->megabits > best->megabits) best = each;
  }
  if (best != interfaces.end()) std::rotate(interfaces.begin(), best, best + 1);
  return interfaces;
}

bool is_loopback(const std::string& host) {
  return host.starts_with("127.") || host == "::1";
}

std::optional<IpAddress> find_route_to(const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* first = nullptr;
  if (host.empty() || ::getaddrinfo(host.c_str(), "9", &hints, &first) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, ::freeaddrinfo);

  std::optional<IpAddress> route;
  for (const addrinfo* to = first; to != nullptr; to = to->ai_next) {
    const Descriptor socket(::socket(to->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!socket || ::connect(socket.get(), to->ai_addr, to->ai_addrlen) != 0) continue;
    const std::optional<SocketAddress> from = SocketAddress::near_end_of(socket.get());
    if (!from) continue;
    const IpAddress address = from->host();  // A socket of IPv6 may have one of IPv4.
    if (is_loopback(SocketAddress::ip(address, 0).host_text())) continue;
    // A name may have addresses of both families, and all members must take the same.
    if (Subnet{address}.is_ipv4()) return address;
    route = route.value_or(address);
  }
  return route;
}

const Interface* find_holder(std::span<const Interface> interfaces, const IpAddress& address) {
  const auto found = std::ranges::find(interfaces, address,
                                       [](const Interface& each) { return each.subnet.address; });
  return found != interfaces.end() ? &*found : nullptr;
}

std::string describe_own_address(const IpAddress& address) {
  const std::vector<Interface> interfaces = find_interfaces();
  const Interface* holder = find_holder(interfaces, address);
  return SocketAddress::ip(address, 0).host_text() +
         (holder != nullptr ? " on " + holder->name : "");
}

std::string describe_merit(const Interface& interface) {
  return fmt::format("{}{}{}", describe_reach(interface.reach),
                     interface.has_default_route ? ", with a default route" : "",
                     interface.megabits > 0 ? fmt::format(", at {} Mb/s", interface.megabits) : "");
}

}  // namespace sharp
