#pragma once

#include <cstdint>
#include <string>

#include "base/platform.hpp"
#include "engine/proto/directory.hpp"

namespace sharp {

enum class PeerState : std::uint8_t {
  unknown,  // It is alive, for all that the system knows.
  gone,     // Its process has ended, or has closed the endpoint.
  cut_off,  // Its host has not answered for FI_SHARP_CUTOFF.
};

// Asks the system what has become of other endpoints. Silence says nothing: under manual progress
// a healthy rank may be silent for hours.
class Liveness : NonMovable {
 public:
  virtual ~Liveness() = default;

  virtual LivenessAddress address() const = 0;

  // " (at 10.0.0.4, seen from 10.0.0.1 on eth0)", or nothing if `other` is on this host.
  virtual std::string describe_route(const LivenessAddress& /*other*/) const { return {}; }

  // Called when a join learns an endpoint's address, and when that join has succeeded, which proves
  // that the endpoint was alive in between.
  virtual void add_peer(const LivenessAddress& /*other*/) {}
  virtual void confirm_alive(const LivenessAddress& /*other*/) {}
  // Starts to find out, or goes on. It does not wait, so keep calling while the answer matters.
  virtual PeerState probe(const LivenessAddress& other, Time now) = 0;
  // Housekeeping, called now and then.
  virtual void tick(Time /*now*/) {}
};

}  // namespace sharp
