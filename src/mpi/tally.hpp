#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "mpi/kind.hpp"
#include "mpi/outcome.hpp"

namespace sharp::mpi {

// Counts calls for the report. Any thread may add.
class Tally {
 public:
  static constexpr std::size_t kOutcomes = static_cast<std::size_t>(Outcome::provider_off) + 1;
  using Counts = std::array<std::array<std::uint64_t, kOutcomes>, kKinds>;

  void add(Kind kind, Outcome outcome) {
    std::atomic_ref(counts_[index(kind)][static_cast<std::size_t>(outcome)])
        .fetch_add(1, std::memory_order_relaxed);
  }

  const Counts& counts() const { return counts_; }

 private:
  Counts counts_{};
};

// `whose` finishes the phrase "MPI collectives of".
std::string describe(const Tally::Counts& counts, const std::string& whose);

}  // namespace sharp::mpi
