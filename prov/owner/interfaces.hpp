#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/socket_address.hpp"

namespace sharp::prov {

struct Interface {
  bool has_in_subnet(const IpAddress& other) const;

  IpAddress address;
  IpAddress mask;
};

bool is_interface(const std::string& name);

// The addresses of this host's running interfaces, in the kernel's order: those of IPv4, or without
// any, the routable ones of IPv6. An empty `name` stands for all but loopback. Throws Error if
// `name` is neither an interface nor an RDMA device; the latter stands for all too.
std::vector<Interface> find_interfaces(const std::string& name);

}  // namespace sharp::prov
