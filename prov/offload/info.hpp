#pragma once

#include <rdma/fabric.h>

#include <cstdint>

// The provider off_sharp: the collective endpoint alone, for an owner that is another provider.
namespace sharp::prov::offload {

inline constexpr const char* kName = "off_sharp";

// Its fi_getinfo.
int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** info);

}  // namespace sharp::prov::offload
