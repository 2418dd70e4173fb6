#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>

#include "mpi/kind.hpp"

namespace sharp::mpi {

// The SHARP_MPI_ variables.
struct Settings {
  // Reads the environment, and never throws for what it finds there.
  static Settings read();

  // Of those that decide which calls are taken, and so must be the same on every rank. The others
  // hold for all ranks if one asks for them.
  std::uint64_t digest() const;

  bool strict = false;
  bool report = false;
  std::bitset<kKinds> collectives = std::bitset<kKinds>().set();
  // By then, what the calls would have saved is about what a join costs.
  std::uint64_t join_after = 1000;
  std::optional<bool> device_memory;  // Empty to detect it.

  std::string mistake;  // About the first bad value.
  std::string unknown;  // About a name that is no setting.
};

}  // namespace sharp::mpi
