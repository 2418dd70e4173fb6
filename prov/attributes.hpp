#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>

#include "prov/ownership.hpp"

// Translates between what an application asks of sharp and what sharp asks of the inner provider.
// Every fi_info here has all five attribute structures.
namespace sharp::prov {

// On an endpoint with FI_COLLECTIVE, the tags with this bit are the collective endpoint's.
inline constexpr std::uint64_t kReservedTagBit = std::uint64_t{1} << 63;

inline constexpr std::size_t kMaxRegionIovs = 16;

// Throws Declined, naming the hint, if there is one that no inner provider could make up for.
void check_hints(const fi_info& hints);

InfoPtr make_inner_hints(const fi_info& hints);

// Whether an endpoint of the inner provider can carry collectives.
bool suits_collectives(const fi_info& inner);

// Turns an entry of the inner provider into one of ours.
void present(fi_info& entry, const fi_info& hints, std::uint32_t version);

}  // namespace sharp::prov
