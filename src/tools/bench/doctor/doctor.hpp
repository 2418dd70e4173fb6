#pragma once

#include "tools/bench/options.hpp"

namespace sharp::bench::doctor {

// One rank's part in `sharp-bench doctor`. Rank 0 prints the report. Returns the exit status.
int run(const Options& options, const Socket& listener);

}  // namespace sharp::bench::doctor
