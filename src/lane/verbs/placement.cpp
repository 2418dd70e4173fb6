#include "lane/verbs/placement.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/parse.hpp"

namespace sharp::verbs {
namespace {

using PortIndices = std::vector<std::size_t>;
using PortDistances = std::span<const std::optional<Distance>>;

// Without a launcher, processes that start together have consecutive ids more often than not.
std::size_t find_local_rank(Platform& platform) {
  for (const char* name : {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                           "PALS_LOCAL_RANKID", "SLURM_LOCALID"}) {
    std::size_t rank = 0;
    if (parse_number<std::size_t>(platform.environment(name)[name], 0, INT32_MAX, rank)) {
      return rank;
    }
  }
  return static_cast<std::size_t>(::getpid());
}

// Among ports at one distance, each turn starts where the one before has stopped.
PortIndices nearest_ports(PortDistances ports, std::size_t turn) {
  PortIndices chosen;
  for (const Distance distance : {Distance::local, Distance::same_socket, Distance::other_socket}) {
    PortIndices alike;
    for (std::size_t port = 0; port < ports.size(); ++port) {
      if (ports[port] == distance) alike.push_back(port);
    }
    const std::size_t count = std::min(alike.size(), kMaxRails - chosen.size());
    for (std::size_t i = 0; i < count; ++i) {
      chosen.push_back(alike[(turn * count + i) % alike.size()]);
    }
  }
  return chosen;
}

// Two sets of four out of eight overlap unless one is the other's complement, as the ports of two
// sockets are. So an endpoint takes three from one half and one from the other, in one of eight
// ways of which no two are complements. Empty if each of them has a port that is down.
PortIndices overlapping_ports(PortDistances ports, std::size_t turn) {
  std::vector<PortIndices> best;
  unsigned least = UINT32_MAX;
  for (std::size_t way = 0; way < 2 * kMaxRails; ++way) {
    const std::size_t half = way % 2;
    const std::size_t omitted = way / 2;
    PortIndices set{(1 - half) * kMaxRails + (omitted + half) % kMaxRails};
    for (std::size_t i = 0; i < kMaxRails; ++i) {
      if (i != omitted) set.push_back(half * kMaxRails + i);
    }
    if (!std::ranges::all_of(set, [&](std::size_t port) { return ports[port].has_value(); })) {
      continue;
    }
    unsigned total = 0;
    for (const std::size_t port : set) total += static_cast<unsigned>(*ports[port]);
    if (total < least) best.clear();
    least = std::min(least, total);
    if (total == least) best.push_back(std::move(set));
  }
  return best.empty() ? PortIndices() : best[turn % best.size()];
}

}  // namespace

Placement find_placement(Platform& platform) {
  Placement placement{.turn = find_local_rank(platform)};
  std::vector<unsigned> cores = bound_cores();
  if (cores.empty()) return placement;

  placement.distance = [cores = std::move(cores)](const std::string& device) {
    return distance_to(device, cores);
  };
  return placement;
}

PortIndices spread_over(PortDistances ports, std::size_t turn, bool may_be_separate) {
  PortIndices chosen;
  PortIndices active;
  std::vector<std::optional<Distance>> distances;
  for (std::size_t port = 0; port < ports.size(); ++port) {
    // Beside eight others, one that is down is a spare. Among eight, it keeps its place.
    if (!ports[port] && ports.size() > 2 * kMaxRails) continue;
    active.push_back(port);
    distances.push_back(ports[port]);
  }
  if (may_be_separate && active.size() == 2 * kMaxRails) {
    for (const std::size_t place : overlapping_ports(distances, turn)) {
      chosen.push_back(active[place]);
    }
  }
  if (chosen.empty()) chosen = nearest_ports(ports, turn);
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace sharp::verbs
