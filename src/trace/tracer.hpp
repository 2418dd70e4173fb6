#pragma once

#include <array>
#include <cstdint>

#include "base/pinned.hpp"
#include "trace/transfer.hpp"

namespace sharp {

class TransferHook : Pinned {
 public:
  virtual ~TransferHook() = default;
  // Runs on the data path, and must not call back into the endpoint.
  virtual void on_transfer(const Transfer& transfer) noexcept = 0;
};

struct Traffic {
  std::uint64_t transfers = 0;
  std::uint64_t bytes = 0;
};

// Sees every transfer of one endpoint. It always counts them, and shows them to a hook if one is
// set.
class Tracer {
 public:
  void set_hook(TransferHook* hook) { hook_ = hook; }

  // `describe` makes the Transfer, and is called only if somebody is listening.
  template <class Describe>
  void record(LaneKind lane, Direction direction, std::size_t bytes, Describe describe) {
    Traffic& traffic = traffic_[index(lane)][static_cast<std::size_t>(direction)];
    ++traffic.transfers;
    traffic.bytes += bytes;
    if (hook_ != nullptr) [[unlikely]] {
      hook_->on_transfer(describe());
    }
  }

  Traffic traffic(LaneKind lane, Direction direction) const {
    return traffic_[index(lane)][static_cast<std::size_t>(direction)];
  }

 private:
  std::array<std::array<Traffic, 2>, kLaneKinds> traffic_{};
  TransferHook* hook_ = nullptr;
};

}  // namespace sharp
