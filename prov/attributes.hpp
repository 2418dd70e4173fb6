#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "prov/ownership.hpp"

// Translates between what an application asks of sharp and what sharp asks of the inner provider.
// Every fi_info here has all five attribute structures.
namespace sharp::prov {

// On an endpoint with FI_COLLECTIVE, the tags with this bit are the collective endpoint's. It is
// the highest that the inner provider matches: 63, or 62 on 1.17's net, which keeps 63 for itself.
std::uint64_t reserved_tag_bit(const fi_info& inner);

inline constexpr std::size_t kMaxRegionIovs = 16;

// Throws Declined, naming the hint, if there is one that no inner provider could make up for.
void check_hints(const fi_info& hints);

// The capabilities to try for, best first. There are several if the hints leave them to us.
std::vector<std::uint64_t> capability_choices(const fi_info& hints);

InfoPtr make_inner_hints(const fi_info& hints, std::uint64_t caps);

bool wants_automatic_progress(const fi_domain_attr& domain);

// Whether an endpoint of the inner provider can carry collectives, beside the application's tags.
bool suits_collectives(const fi_info& inner, const fi_info& hints);

// Whether an entry of the inner provider has the calls behind those of `caps` that it lists.
bool really_offers(const fi_info& inner, std::uint64_t caps);

// Turns an entry of the inner provider into one of ours.
void present(fi_info& entry, const fi_info& hints, std::uint64_t caps, std::uint32_t version);

}  // namespace sharp::prov
