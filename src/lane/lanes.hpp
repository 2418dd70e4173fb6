#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "lane/lane.hpp"

namespace sharp {

// The payload that a lane has carried for collectives, in one direction.
struct Traffic {
  std::uint64_t transfers = 0;
  std::uint64_t bytes = 0;
};

// The lanes of one endpoint, what they have carried, and why the missing ones are missing.
class Lanes {
 public:
  // `setup` takes the place of the peer lane. Opens the others that are `wanted`, unless one is
  // `given`.
  Lanes(const LaneEnvironment& environment, std::span<const LaneKind> wanted,
        std::unique_ptr<Lane> setup, std::unique_ptr<Lane> given = nullptr);

  StableMemory& stable_memory() const { return *stable_; }
  Tracer& tracer() const { return *tracer_; }

  Lane* find(LaneKind kind) const { return lanes_[index(kind)].get(); }
  Lane& operator[](LaneKind kind) const { return *lanes_[index(kind)]; }
  const std::string& why_off(LaneKind kind) const { return why_off_[index(kind)]; }

  // The lane of joins and control messages, whether or not it may carry data.
  Lane& setup() const { return (*this)[LaneKind::peer]; }
  Lane& loopback() const { return (*this)[LaneKind::self]; }

  // As SharedMemory::has_single_copy, of any lane.
  bool has_single_copy() const;

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const std::unique_ptr<Lane>& lane : lanes_) {
      if (lane) visit(*lane);
    }
  }

  void count(LaneKind lane, Direction direction, std::size_t bytes) {
    Traffic& traffic = traffic_[index(lane)][code(direction)];
    ++traffic.transfers;
    traffic.bytes += bytes;
  }
  Traffic traffic(LaneKind lane, Direction direction) const {
    return traffic_[index(lane)][code(direction)];
  }

 private:
  void install(std::unique_ptr<Lane> lane);
  void begin_record(LaneKind kind, std::string_view devices, const TransferCosts& costs);

  StableMemory* stable_;
  Tracer* tracer_;
  std::array<std::array<Traffic, 2>, kMaxLaneKinds> traffic_{};
  std::array<Span, kMaxLaneKinds> records_;
  std::array<std::unique_ptr<Lane>, kMaxLaneKinds> lanes_;
  std::array<std::string, kMaxLaneKinds> why_off_;
};

}  // namespace sharp
