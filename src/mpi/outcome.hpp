#pragma once

#include <cstddef>
#include <cstdint>

namespace sharp::mpi {

// How a call was handled. With any outcome but `taken`, it goes to MPI.
enum class Outcome : std::uint8_t {
  taken,
  not_joined_yet,
  one_rank,
  datatype,
  long_elements,
  neighbourhood,
  intercommunicator,
  other_job,
  device_memory,
  too_long_to_pack,
  no_progress_hook,
  fault_tolerance,
  invalid,
  not_selected,
  other_tool,
  provider_off,
};

inline constexpr std::size_t kOutcomes = static_cast<std::size_t>(Outcome::provider_off) + 1;

}  // namespace sharp::mpi
