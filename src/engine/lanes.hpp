#pragma once

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "base/platform.hpp"
#include "engine/settings.hpp"
#include "lane/lane.hpp"

namespace sharp {

// The lanes of one endpoint, and why the missing ones are missing.
class Lanes {
 public:
  // `setup` takes the place of the peer lane. Opens the others that the settings list.
  Lanes(Platform& platform, const Settings& settings, std::unique_ptr<Lane> setup);

  // Replaces a lane before any group has used it.
  void install(std::unique_ptr<Lane> lane) { lanes_[index(lane->kind())] = std::move(lane); }

  Lane* find(LaneKind kind) const { return lanes_[index(kind)].get(); }
  Lane& operator[](LaneKind kind) const { return *lanes_[index(kind)]; }
  const std::string& why_off(LaneKind kind) const { return why_off_[index(kind)]; }

  // The lane of joins and failure notices, whether or not it may carry data.
  Lane& setup() const { return (*this)[LaneKind::peer]; }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const std::unique_ptr<Lane>& lane : lanes_) {
      if (lane) visit(*lane);
    }
  }

 private:
  std::array<std::unique_ptr<Lane>, kLaneKinds> lanes_;
  std::array<std::string, kLaneKinds> why_off_;
};

}  // namespace sharp
