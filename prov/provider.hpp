#pragma once

#include <string>

#include "base/platform.hpp"
#include "engine/settings.hpp"

namespace sharp::prov {

inline constexpr const char* kProviderName = "sharp";

// The running system, logging through libfabric.
Platform& platform();

// For complaints about the environment, which every fi_getinfo would otherwise repeat.
void warn_once(const std::string& text);

// Reads the environment afresh. Warns of a bad value, and throws Declined.
Settings current_settings();

}  // namespace sharp::prov
