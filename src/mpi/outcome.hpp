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
  long_device_buffer,
  long_request,
  too_long_to_pack,
  no_progress_hook,
  fault_tolerance,
  invalid,
  not_selected,
  other_tool,
  provider_off,
};

inline constexpr std::size_t kOutcomes = static_cast<std::size_t>(Outcome::provider_off) + 1;

// What else the report says of a call.
enum class Note : std::uint8_t { staged, staged_long, voted };

inline constexpr std::size_t kNotes = static_cast<std::size_t>(Note::voted) + 1;

}  // namespace sharp::mpi
