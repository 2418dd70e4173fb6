#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <cstdint>
#include <optional>
#include <string>

#include "base/socket_address.hpp"

// Digests of endpoint names, by which members recognise each other. An endpoint's own equals the
// one that others find for it in their address vectors. All throw Refusal.
namespace sharp::prov {

std::uint64_t own_name(fid_ep& endpoint, std::uint32_t addr_format);
std::uint64_t name_at(fid_av& av, fi_addr_t address, std::uint32_t addr_format);

// Empty unless the name is an IP address and a port.
std::optional<SocketAddress> own_socket(fid_ep& endpoint, std::uint32_t addr_format);
std::optional<SocketAddress> socket_at(fid_av& av, fi_addr_t address, std::uint32_t addr_format);

// The endpoint's name, as fi_av_straddr prints it.
std::string printed_name(fid_ep& endpoint, fid_av& av);
std::string printed_name(fid_av& av, fi_addr_t address);

}  // namespace sharp::prov
