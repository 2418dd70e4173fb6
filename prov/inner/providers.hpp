#pragma once

#include <rdma/fabric.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/settings.hpp"
#include "lane/peer/peer_lane.hpp"
#include "prov/ownership.hpp"

// What sharp knows of particular inner providers.
namespace sharp::prov {

// Those to try, best first. `named` is FI_SHARP_PEER_PROVIDER.
std::vector<std::string> providers_to_try(const std::string& named, const fi_info& hints);

// Why a provider that lists these entries is no default. Empty if it is one.
std::string reason_to_pass_over(std::span<const InfoPtr> entries);

// Whether the entry is one of efa, cxi, opx or psm3, on its own hardware. That is faster through
// the provider than through any verbs that the host may have as well.
bool is_native_fabric(const fi_info& entry);

// Whether the user has listed lanes or ports, and so wants the verbs lane even where it is slower.
bool asks_for_lanes(const Settings& settings);

// For an entry of the inner provider, or one of sharp's that was made from it.
PeerLane::Network network_of(const fi_info& entry);

}  // namespace sharp::prov
