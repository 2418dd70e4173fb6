#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/interfaces.hpp"

// Which interface is the most likely to reach the other members. Hosts that are built alike make
// the same choice.
namespace sharp {

// Best first. `route` is the local address of the route to another member, if one is known.
//
// The best is the one on that route. Without one, it is the one with the greatest reach, then a
// default route, and then the greatest speed. Either gives way to a fabric beside which it is
// plainly a management network.
std::vector<Interface> rank_interfaces(std::vector<Interface> interfaces,
                                       const std::optional<IpAddress>& route = std::nullopt);

// The local address from which this host would send to `host`, a name or an address. Empty if there
// is no route, or if it is through loopback, which says nothing about other hosts. Sends nothing.
std::optional<IpAddress> find_route_to(const std::string& host);

// `host` is in digits.
bool is_loopback(const std::string& host);

// Null if none has the address.
const Interface* find_holder(std::span<const Interface> interfaces, const IpAddress& address);

// "10.0.0.4 on eth0".
std::string describe_own_address(const IpAddress& address);

// What it is, as "is a tunnel" or "leads to a network, at 1000 Mb/s".
std::string describe_merit(const Interface& interface);

}  // namespace sharp
