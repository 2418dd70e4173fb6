#include "engine/lanes.hpp"

#include "lane/self/self_lane.hpp"
#include "lane/shm/shm_lane.hpp"

namespace sharp {

Lanes::Lanes(Platform& platform, const Settings& settings, std::unique_ptr<Lane> setup) {
  install(std::move(setup));
  install(make_self_lane());
  why_off_.fill("this build does not have it");

  for (const LaneKind kind : settings.lanes) {
    try {
      if (kind == LaneKind::shm) install(std::make_unique<shm::ShmLane>(platform));
    } catch (const Error& failure) {
      why_off_[index(kind)] = failure.what();
      platform.warn(fmt::format("the {} lane is off: {}", name(kind), failure.what()));
    }
  }
}

}  // namespace sharp
