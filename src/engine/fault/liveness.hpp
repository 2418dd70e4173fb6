#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "base/platform.hpp"
#include "base/socket_address.hpp"

namespace sharp {

// Where the system answers for an endpoint, whether or not that endpoint is running.
struct LivenessAddress {
  IpAddress host{};               // Without ports, a token that names a Unix socket.
  std::uint16_t port = 0;         // Accepts connections while the endpoint is open.
  std::uint16_t closed_port = 0;  // Refuses them, which shows that the host is there.

  // " (on 10.0.0.4)", or nothing.
  std::string describe() const {
    return port == 0 ? "" : fmt::format(" (on {})", SocketAddress::ip(host, port).host_text());
  }

  friend auto operator<=>(const LivenessAddress&, const LivenessAddress&) = default;
};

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

  // For each endpoint that is met, and again once it is known to have been alive since.
  virtual void meet(const LivenessAddress& /*other*/) {}
  virtual void vouch_for(const LivenessAddress& /*other*/) {}
  // Starts to find out, or goes on. It does not wait, so keep calling while the answer matters.
  virtual PeerState probe(const LivenessAddress& other, Time now) = 0;
  // What needs doing now and then.
  virtual void tend(Time /*now*/) {}
};

}  // namespace sharp
