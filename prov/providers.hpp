#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

#include <cstdint>

namespace sharp::prov {

inline constexpr std::uint32_t kVersion = FI_VERSION(SHARP_VERSION_MAJOR, SHARP_VERSION_MINOR);

// What libsharp-fi.so's fi_prov_ini really returns: sharp, and behind it off_sharp.
struct Providers : fi_provider {
  fi_provider offload;
};

}  // namespace sharp::prov
