#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>

#include "mpi/functions.hpp"
#include "mpi/gpu_drivers.hpp"

namespace sharp::mpi {

// The SHARP_MPI_ variables.
struct Settings {
  // Reads the environment, and never throws for what it finds there.
  static Settings read();

  // A digest of the settings that decide which calls are offloaded, and so must be the same on
  // every rank. Each of the others applies to all ranks if any rank sets it.
  std::uint64_t digest() const;

  bool strict = false;
  bool report = false;
  std::bitset<kOffloadedKinds> collectives = std::bitset<kOffloadedKinds>().set();
  std::uint64_t join_after = 0;  // Calls that a communicator leaves to MPI before it gets a group.
  bool is_traced = false;        // FI_SHARP_TRACE is set.
  std::optional<DeviceMemory> device_memory;  // Empty to detect it.

  std::string invalid;  // The message about the first invalid value.
  std::string unknown;  // The message about a variable that is not a setting.
};

}  // namespace sharp::mpi
