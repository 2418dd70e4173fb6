#include "mpi/outcome.hpp"

#include <fmt/core.h>

#include <numeric>

#include "mpi/library.hpp"

namespace sharp::mpi {
namespace {

constexpr std::array<const char*, CallCounter::kOutcomes> kReasons{
    "",
    "communicator used too little to join (SHARP_MPI_JOIN_AFTER)",
    "communicator of one rank",
    "no data",
    "user-defined op, MINLOC or MAXLOC",
    "datatype that sharp does not reduce",
    "intercommunicator",
    "communicator with processes of another job",
    "device memory",
    "over 2 GiB with gaps",
    "invalid arguments",
    "not in SHARP_MPI_COLLECTIVES",
    "another PMPI tool did not pass it on",
    "the provider did not start or join",
};

}  // namespace

std::string describe(const CallCounter::Counts& counts, const std::string& whose) {
  const auto row = [](auto call, auto taken, auto handed_back, const std::string& why) {
    return fmt::format("\n  {:<21}{:>12}{:>13}{}{}", call, taken, handed_back,
                       why.empty() ? "" : "  ", why);
  };
  std::string text = "MPI collectives of " + whose + row("Call", "Taken", "Handed back", "Why");
  std::uint64_t all_taken = 0;
  std::uint64_t all_handed_back = 0;
  using enum Collective;
  for (const Collective call : {barrier, broadcast, allreduce, reduce, reduce_scatter, allgather,
                                gather, scatter, alltoall}) {
    const std::size_t kind = index(call);
    const auto& outcomes = counts[kind];
    const std::uint64_t taken = outcomes.front();
    const std::uint64_t handed_back = std::reduce(outcomes.begin() + 1, outcomes.end());
    all_taken += taken;
    all_handed_back += handed_back;
    if (taken > 0 && handed_back == 0) text += row(kMpiNames[kind], taken, 0, "");
    bool is_first = true;
    for (std::size_t reason = 1; reason < outcomes.size(); ++reason) {
      if (outcomes[reason] == 0) continue;
      text += is_first ? row(kMpiNames[kind], taken, outcomes[reason], kReasons[reason])
                       : row("", "", outcomes[reason], kReasons[reason]);
      is_first = false;
    }
  }
  return text + row("All", all_taken, all_handed_back, "");
}

}  // namespace sharp::mpi
