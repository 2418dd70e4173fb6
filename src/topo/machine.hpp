#pragma once

#include <memory>
#include <span>

#include "topo/levels.hpp"

namespace sharp {

// This host's L3 caches, NUMA nodes and sockets, as hwloc finds them.
class Machine {
 public:
  // Throws Error, also if libhwloc cannot be loaded.
  Machine();
  ~Machine();

  // The domains that have all of these cores.
  Locality locate(std::span<const unsigned> cores) const;

 private:
  struct Hwloc;
  std::unique_ptr<Hwloc> hwloc_;
};

}  // namespace sharp
