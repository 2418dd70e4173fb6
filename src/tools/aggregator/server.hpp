#pragma once

#include "aggregation/options.hpp"
#include "aggregation/secret.hpp"
#include "lane/verbs/options.hpp"
#include "tools/aggregator/log.hpp"
#include "tools/aggregator/options.hpp"
#include "trace/trace_file.hpp"

namespace sharp::aggregator {

// Listens, and serves until a signal has come and the drain is over. The calling thread accepts
// connections, and must be the only one so far. Throws Error if it cannot start.
void serve(const ServeOptions& options, const aggregation::Secret& secret,
           const TraceOptions& trace, verbs::Options verbs, Log& log);

}  // namespace sharp::aggregator
