#pragma once

#include <memory>

#include "base/platform.hpp"
#include "lane/lane.hpp"

namespace sharp {

// Tagged messages over a UCP worker of its own, which UCX's variables configure. Two ends swap
// worker addresses when one first sends, under `control_header` (see LaneControlQueue). Throws
// Error.
std::unique_ptr<Lane> make_ucx_lane(Platform& platform, const Header& control_header);

}  // namespace sharp
