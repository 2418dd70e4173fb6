#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "base/platform.hpp"
#include "engine/settings.hpp"
#include "lane/lane.hpp"
#include "lane/stable_memory.hpp"
#include "trace/tracer.hpp"

namespace sharp {

// The lanes of one endpoint, and why the missing ones are missing.
class Lanes {
 public:
  // `setup` takes the place of the peer lane. Opens the others that the settings list, unless one
  // is `given`.
  Lanes(Platform& platform, const Settings& settings, StableMemory& stable, Tracer& tracer,
        std::unique_ptr<Lane> setup, std::unique_ptr<Lane> given = nullptr);

  StableMemory& stable_memory() const { return *stable_; }
  Tracer& tracer() const { return *tracer_; }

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
  void install(std::unique_ptr<Lane> lane);
  void begin_record(LaneKind kind, std::string_view devices, const TransferCosts& costs);

  StableMemory* stable_;
  Tracer* tracer_;
  std::array<Span, kLaneKinds> records_;
  std::array<std::unique_ptr<Lane>, kLaneKinds> lanes_;
  std::array<std::string, kLaneKinds> why_off_;
};

}  // namespace sharp
