#pragma once

#include <memory>

#include "lane/lane.hpp"

namespace sharp {

// Carries what a rank sends to itself.
std::unique_ptr<Lane> make_self_lane();

}  // namespace sharp
