#pragma once

#include <cstddef>

#include "tools/bench/doctor/examination.hpp"
#include "tools/bench/doctor/probe.hpp"

namespace sharp::bench::doctor {

// Measures a rail, in a group of two in which this endpoint has the rank `side`. Only the figures
// of side 0 count. Throws if a message fails, comes back changed, or has gone another way.
Outcome measure_rail(Probe& probe, std::size_t side, const Rail& rail);

}  // namespace sharp::bench::doctor
