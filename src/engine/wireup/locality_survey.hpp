#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/platform.hpp"
#include "engine/wireup/exchange.hpp"
#include "engine/wireup/wireup_table.hpp"
#include "topo/machine.hpp"
#include "topo/shape.hpp"

namespace sharp {

// What a member tells of the cores that it is pinned to: the first two, the middle one and the
// last, each plus one. However cores are numbered, these are seldom in one domain unless all are.
using Binding = std::array<std::uint16_t, 4>;
// There must be some cores, in ascending order.
Binding binding_of(std::span<const unsigned> cores);

// Finds the locality of every member of a join. A host's topology takes long to read, and all its
// ranks would read it at once. So only one member does, and locates the others by their
// bindings. One pass then gives all members all the localities.
class LocalitySurvey {
 public:
  // Does nothing unless some host has three members or more, which are not all pinned alike.
  // `machine` is read if it is null and this member needs it.
  void begin(const WireupTable& table, const Shape& shape, Rank rank, Exchange& exchange,
             std::unique_ptr<Machine>& machine, Platform& platform);
  // Returns whether it is done. Throws Error, as Exchange::step does.
  bool advance(Exchange& exchange);

  // By rank, or empty.
  std::span<const Locality> localities() const { return known_; }

 private:
  std::vector<Locality> known_;  // Zero where nothing is known yet.
  std::vector<Locality> incoming_;
};

}  // namespace sharp
