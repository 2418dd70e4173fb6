#pragma once

#include <cstdint>

#include "base/interfaces.hpp"
#include "topo/shape.hpp"

// How fast the links between hosts are. The figures are nominal: what the hardware, the host's
// traffic control or the user states. Nothing is timed, because plans follow from them, and the
// order of a floating-point sum follows from the plan. A measurement that differed between two runs
// would give them different bits.
namespace sharp {

// Zero stands for a figure that is not known.
struct LinkSpeed {
  std::uint32_t endpoint_megabits = 0;  // A second, of the ports that one endpoint uses, together.
  std::uint32_t host_megabits = 0;      // Of those that all the endpoints of a host spread over.
  std::uint32_t latency_ns = 0;

  // Keeps the worse of each known figure.
  void merge(const LinkSpeed& other);
  LinkSpeed overridden_by(const LinkSpeed& stated) const;
  // The costs of a lane on such links.
  TransferCosts applied_to(TransferCosts lane) const;

  friend bool operator==(const LinkSpeed&, const LinkSpeed&) = default;
};

// That of its hardware, or less where a tbf or netem queueing discipline limits it.
LinkSpeed speed_of(const Interface& interface);
// That of the interface which has this address.
LinkSpeed speed_at(const IpAddress& own);

}  // namespace sharp
