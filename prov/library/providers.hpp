#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <cstdint>

// What passes between libsharp-engine.so, which has all the code, and the two small libraries that
// libfabric loads. Only those link libfabric, which is slow to load and which an owner does not
// need. A process has one copy of the code, and one trace file, however it comes to use sharp.
namespace sharp::prov {

inline constexpr std::uint32_t kVersion = FI_VERSION(SHARP_VERSION_MAJOR, SHARP_VERSION_MINOR);

// The functions of libfabric that are not inline, in the symbol versions of the build's headers.
struct Libfabric {
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_fabric) fabric;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_getinfo) getinfo;
  decltype(&fi_log) log;
  decltype(&fi_log_enabled) log_enabled;
  decltype(&fi_open) open;
  decltype(&fi_param_define) param_define;
  decltype(&fi_param_get) param_get;
  decltype(&fi_tostr_r) tostr_r;
  decltype(&fi_version) version;
};

}  // namespace sharp::prov

// Returns sharp or off_sharp, or null for a caller of another release. The table must stay loaded.
extern "C" [[gnu::visibility("default")]] fi_provider* sharp_private_provider(
    std::uint32_t version, const sharp::prov::Libfabric* libfabric, bool is_offload);
