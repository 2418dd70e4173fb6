#pragma once

// All that the provider relies on beyond the headers that it was built with: libfabric's private
// flags, and the parts of newer releases that an older build must know. The tests under
// test/prov try each on the library that they run with.

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_ext.h>
#if __has_include(<rdma/providers/fi_peer.h>)
#include <rdma/providers/fi_peer.h>
#endif

#include <cstddef>
#include <cstdint>

namespace sharp::abi {

// Private flags of fi_getinfo, the same from 1.17 to 2.6.
// A utility provider sets this one when it looks for a provider to run on.
inline constexpr std::uint64_t kCoreProvidersOnly = std::uint64_t{1} << 59;
// This one shows the providers that FI_PROVIDER hides, and turns off filtering by name.
inline constexpr std::uint64_t kIncludeHidden = std::uint64_t{1} << 60;
// rxm sets this one when it looks for an offload provider.
inline constexpr std::uint64_t kOffloadProvidersOnly = std::uint64_t{1} << 61;

// With this private flag, fi_eq_write takes a fi_eq_err_entry. fi_peer(3) gives a peer no other way
// to report a failed join.
inline constexpr std::uint64_t kEventIsError = std::uint64_t{1} << 60;

// FI_EVENT and FI_AV_COMPLETE, which 2.x has dropped and older programs still use.
inline constexpr std::uint64_t kAvEvents = std::uint64_t{1} << 24;
inline constexpr std::uint32_t kAvComplete = 5;

// The inner provider is always asked for this version, so it fills in no field that is newer.
inline constexpr std::uint32_t kInnerVersion = FI_VERSION(1, 17);

// Error entries gained err_data_size in 1.5, and those of a CQ then gained src_addr in 1.20.
inline constexpr std::uint32_t kErrDataSizeSince = FI_VERSION(1, 5);
inline constexpr std::uint32_t kErrSourceSince = FI_VERSION(1, 20);
inline constexpr std::size_t kErrSourceOffset =
    offsetof(fi_cq_err_entry, err_data_size) + sizeof(std::size_t);

// Room for a CQ error entry of any release.
struct CqErrorSpace {
  fi_cq_err_entry entry{};
  fi_addr_t newer_field = FI_ADDR_NOTAVAIL;
};

}  // namespace sharp::abi
