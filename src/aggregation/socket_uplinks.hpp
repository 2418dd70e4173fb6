#pragma once

#include <memory>

#include "aggregation/options.hpp"
#include "aggregation/uplinks.hpp"
#include "lane/lane_types.hpp"

namespace sharp::aggregation {

// The Connector that reaches real aggregators. It reads no file, loads no library and opens no
// descriptor until make_uplinks(). It copies both kinds of options.
//
// The text of an aggregator's `end` reaches on_closed after "refuses: " if it comes in place of the
// grant, and after "ended the session: " otherwise.
std::unique_ptr<Connector> make_connector(const Options& options, const LaneEnvironment& with);

}  // namespace sharp::aggregation
