#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

// Where a thread runs, and how far that is from a device.
namespace sharp {

// The cores that the calling thread may run on, by the system's numbers. Empty if that is all.
std::vector<unsigned> bound_cores();

// Lower is nearer.
enum class Distance : std::uint8_t { local, same_socket, other_socket };

// `device` is a name such as mlx5_0. One whose cores the kernel does not list is local to all.
//
// Every rank asks this before any join, so it reads two files. hwloc would read those of every core
// and every PCI device.
Distance distance_to(const std::string& device, std::span<const unsigned> cores,
                     const std::string& sysfs = "/sys");

}  // namespace sharp
