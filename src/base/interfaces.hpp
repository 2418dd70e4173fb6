#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/socket_address.hpp"

// This host's IP interfaces, and where each leads. Nothing here depends on an interface's name.
namespace sharp {

// An address, and the number of leading bits that it shares with its subnet. For IPv4 those include
// the 96 that map it into IPv6.
struct Subnet {
  bool contains(const IpAddress& other) const;
  bool is_ipv4() const;
  bool is_link_local() const;
  // "10.0.0.4/24".
  std::string text() const;

  IpAddress address{};
  unsigned prefix = 128;
};

// From the least likely to lead to other hosts to the most.
enum class Reach : std::uint8_t {
  down,
  loopback,
  this_host,   // A bridge without an uplink, a dummy, or a veth with both ends here.
  link_local,  // By its address, or a USB NIC, such as the one that leads to the BMC.
  tunnel,
  namespaces,  // A bridge to other namespaces. It may be the uplink, but more often has containers.
  veth,        // With its other end in another namespace.
  network,     // A NIC, anything on top of one, or anything else that has a default route.
};

// One address of an interface.
struct Interface {
  // "eth0 (10.0.0.4/24)".
  std::string text() const;

  std::string name;  // That of an alias is "eth0:1".
  unsigned index = 0;
  Subnet subnet{};
  Reach reach = Reach::down;
  std::uint32_t megabits = 0;  // Of the hardware, if that is known.
  bool is_infiniband = false;
  bool has_default_route = false;
};

// In the kernel's order. Empty if it does not tell.
std::vector<Interface> find_interfaces();

}  // namespace sharp
