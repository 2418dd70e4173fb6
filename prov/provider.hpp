#pragma once

#include <rdma/providers/fi_prov.h>

#include <string>

#include "base/platform.hpp"
#include "engine/settings.hpp"

namespace sharp::prov {

inline constexpr const char* kProviderName = "sharp";

// What libfabric is given, once it has loaded a provider's library and that has started them.
void start_providers();
fi_provider& provider();
fi_provider& offload_provider();

// The running system, with the log.
Platform& platform();

// For complaints about the environment, which every fi_getinfo would otherwise repeat.
void warn_once(const std::string& text);

// Reads the environment afresh. Warns of a bad value, and throws Declined.
Settings current_settings();

}  // namespace sharp::prov
