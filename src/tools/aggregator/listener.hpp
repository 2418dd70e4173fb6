#pragma once

#include <cstdint>
#include <string>

#include "aggregation/options.hpp"
#include "base/descriptor.hpp"
#include "base/platform.hpp"

namespace sharp::aggregator {

struct Listener {
  Descriptor socket;
  aggregation::Address bound;
  // What jobs should connect to. For a wildcard address it has this host's name.
  aggregation::Address advertised;
  std::uint32_t megabits = 0;  // Of its interface, or zero.
};

// Binds one address: the one given, an interface's, or one that a name resolves to. Throws Error.
Listener listen_on(const aggregation::Address& address, Platform& platform);

// Adds a line to a list that other aggregators, on other hosts too, may be adding to. Throws Error.
void append_to_list(const std::string& path, const aggregation::Address& address);

}  // namespace sharp::aggregator
