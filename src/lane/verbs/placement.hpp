#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/platform.hpp"
#include "topo/affinity.hpp"

namespace sharp::verbs {

// The most ports that an endpoint opens, and that a transfer is striped over.
inline constexpr std::size_t kMaxRails = 4;

// Where an endpoint runs on its host.
struct Placement {
  // To a device, by name. It is called only if there is a choice of ports. Null if all are alike.
  std::function<Distance(const std::string&)> distance{};
  // Differs between a host's ranks, which take turns at the ports that are equally near.
  std::size_t turn = 0;
};

// That of the calling thread.
Placement find_placement(Platform& platform);

// Which of a host's fast ports an endpoint opens, as ascending indices. A port that is down has no
// distance. If the ports may be on separate networks, any two endpoints get one in common, as long
// as their hosts are cabled alike and have at most eight, of which at most one is down.
std::vector<std::size_t> spread_over(std::span<const std::optional<Distance>> ports,
                                     std::size_t turn, bool may_be_separate);

}  // namespace sharp::verbs
