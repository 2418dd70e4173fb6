#pragma once

#include <cstdint>

#include "lane/verbs/options.hpp"
#include "tools/aggregator/admission.hpp"
#include "tools/aggregator/log.hpp"
#include "tools/aggregator/options.hpp"

// What this host can give. These raise the process's soft limits, and log what falls short.
namespace sharp::aggregator {

// The limits in the options, lowered so that the daemon does not run out of descriptors. Throws
// Error if there are too few to serve anyone.
Limits fit_descriptors(const ServeOptions& options, Log& log);

// Throws Error if only verbs may be used, and cannot be.
Admission::Links find_links(const ServeOptions& options, const verbs::Options& verbs,
                            std::uint32_t interface_megabits, Log& log);

}  // namespace sharp::aggregator
