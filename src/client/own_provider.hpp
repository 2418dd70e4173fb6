#pragma once

#include <rdma/fabric.h>

#include <cstdint>

// For libraries that live in another's process, and so cannot count on FI_PROVIDER and
// FI_PROVIDER_PATH: the host may have set them for its own purposes, and libfabric reads them once.
// These do what fi_getinfo and fi_fabric do, but where libfabric does not offer sharp, they go
// straight to the provider that was built or installed with the caller.
namespace sharp::client {

// Throws std::runtime_error if that provider cannot be loaded.
int get_sharp_info(std::uint32_t version, const char* node, std::uint64_t flags,
                   const fi_info& hints, fi_info** info);

// Takes an entry of any provider.
int open_fabric(fi_fabric_attr& attr, fid_fabric** fabric);

}  // namespace sharp::client
