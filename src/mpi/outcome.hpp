#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "base/collective.hpp"

namespace sharp::mpi {

// How a call was handled. With any outcome but `taken`, it goes to MPI.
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

// Counts calls for the report. Any thread may add.
class CallCounter {
 public:
  static constexpr std::size_t kOutcomes = static_cast<std::size_t>(Outcome::provider_off) + 1;
  using Counts = std::array<std::array<std::uint64_t, kOutcomes>, kCollectives>;

  void add(Collective kind, Outcome outcome) {
    std::atomic_ref(counts_[index(kind)][static_cast<std::size_t>(outcome)])
        .fetch_add(1, std::memory_order_relaxed);
  }

  const Counts& counts() const { return counts_; }

 private:
  Counts counts_{};
};

// `whose` finishes the phrase "MPI collectives of".
std::string describe(const CallCounter::Counts& counts, const std::string& whose);

}  // namespace sharp::mpi
