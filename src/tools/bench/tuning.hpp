#pragma once

#include <string>

#include "options.hpp"

namespace sharp::bench {

// One rank's part in timing every algorithm of every collective at each size. Returns the value of
// FI_SHARP_ALGO that forces those which clearly beat the cost model's choice, and may be empty.
// Rank 0 prints what it finds, unless JSON is wanted.
std::string tune(const Options& options, Rendezvous& rendezvous);

}  // namespace sharp::bench
