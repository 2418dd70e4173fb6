#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "topo/shape.hpp"

// Counts what the chosen plans send across the levels of one large host.
namespace sharp::sim {

struct Topology {
  const char* name;
  std::vector<Locality> localities;  // By rank.
};

// Two even ones, and two uneven ones.
std::vector<Topology> example_topologies();

struct Crossings {
  // Of the messages that cross a level, or one beyond it.
  struct Count {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
  };

  const char* algorithm = nullptr;
  bool is_short = false;  // On every rank.
  std::array<Count, kLevels.size()> by_level{};
};

// For a call of so many bytes of floats, with that root. Unless `is_known`, the plans are
// made for ranks that are not pinned.
Crossings count_crossings(const Topology& topology, Collective collective, std::size_t bytes,
                          bool is_known = true, Rank root = 0);
// The least that any algorithm could send, with rank 0 for a root.
Crossings::Count least_crossings(const Topology& topology, Collective collective, std::size_t bytes,
                                 Level level);
// How many domains that level has.
Rank count_domains(const Topology& topology, Level level);

}  // namespace sharp::sim
