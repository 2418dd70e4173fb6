#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <cstdint>

// Digests of endpoint names, by which members recognise each other. An endpoint's own equals the
// one that others find for it in their address vectors. Both throw Refusal.
namespace sharp::prov {

std::uint64_t own_name(fid_ep& endpoint, std::uint32_t addr_format);
std::uint64_t name_at(fid_av& av, fi_addr_t address, std::uint32_t addr_format);

}  // namespace sharp::prov
