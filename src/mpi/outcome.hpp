#pragma once

#include <cstdint>

namespace sharp::mpi {

// What became of a call. All but the first hand it back to MPI.
enum class Outcome : std::uint8_t {
  taken,
  not_joined_yet,
  one_rank,
  empty,
  operation,
  datatype,
  intercommunicator,
  other_job,
  device_memory,
  too_long_to_pack,
  invalid,
  not_selected,
  other_tool,
  provider_off,
};

}  // namespace sharp::mpi
