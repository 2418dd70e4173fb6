#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "topo/levels.hpp"

namespace sharp {

// How far a device is from some cores. Lower is nearer.
enum class Distance : std::uint8_t { local, same_socket, other_socket };

// The cores that the calling thread may run on, by the system's numbers. Empty if that is all.
std::vector<unsigned> bound_cores();

// This host's sockets and NUMA nodes, as hwloc finds them.
class Machine {
 public:
  // What else it reads. Each takes many files.
  enum class Detail : bool { devices, caches };

  // Reads the running system, or else hwloc's `xml` of one. Throws Error, also if libhwloc cannot
  // be loaded.
  explicit Machine(Detail detail, const std::string& xml = {});
  ~Machine();

  // `device` is a name such as mlx5_0. One that hwloc does not list counts as local to all cores.
  Distance distance(const std::string& device, std::span<const unsigned> cores) const;
  // The domains that have all of these cores.
  Locality locate(std::span<const unsigned> cores) const;

 private:
  struct Hwloc;
  std::unique_ptr<Hwloc> hwloc_;
};

}  // namespace sharp
