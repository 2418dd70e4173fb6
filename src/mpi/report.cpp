#include "mpi/report.hpp"

#include <fmt/core.h>

#include <atomic>
#include <numeric>

namespace sharp::mpi {
namespace {

constexpr std::array<const char*, kOutcomes> kReasons{
    "",
    "communicator has not joined (SHARP_MPI_JOIN_AFTER, or no blocking call yet)",
    "communicator of one rank",
    "datatype that sharp does not reduce with this op",
    "user op on elements that are too long",
    "neighbourhood collective",
    "intercommunicator",
    "communicator with processes of another job",
    "device memory",
    "over 2 GiB with gaps",
    "this MPI has no progress hook for requests",
    "request under fault tolerance",
    "invalid arguments",
    "not in SHARP_MPI_COLLECTIVES",
    "another PMPI tool did not pass it on",
    "the provider did not start or join",
};

std::uint64_t nanoseconds_in(CallCounter::Clock::duration time) {
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(time).count());
}

std::string report_row(const auto& call, const auto& taken, const auto& handed_back,
                       const std::string& time, const std::string& why) {
  std::string row =
      fmt::format("\n  {:<26}{:>12}{:>13}{:>20}  {}", call, taken, handed_back, time, why);
  return row.erase(row.find_last_not_of(' ') + 1);
}

}  // namespace

void CallCounter::add(Function function, Outcome outcome, Clock::time_point began) {
  // A call may itself learn that another rank wants a report.
  if (began != Clock::time_point()) add_time(function, Clock::now() - began);
  std::atomic_ref(counts_.functions[function.index()].calls[static_cast<std::size_t>(outcome)])
      .fetch_add(1, std::memory_order_relaxed);
}

void CallCounter::add_time(Function function, Clock::duration time) {
  std::atomic_ref(counts_.functions[function.index()].nanoseconds)
      .fetch_add(nanoseconds_in(time), std::memory_order_relaxed);
}

CallCounter::Counts CallCounter::counts() const {
  Counts all = counts_;
  all.run_nanoseconds = nanoseconds_in(Clock::now() - began_);
  return all;
}

std::string describe(const CallCounter::Counts& counts, const std::string& whose) {
  const auto run = static_cast<double>(counts.run_nanoseconds);
  const auto time = [&](std::uint64_t nanoseconds) {
    const auto spent = static_cast<double>(nanoseconds);
    return fmt::format("{:.6f}{:>7.1f}%", spent / 1e9, 100 * spent / run);
  };
  std::string text = fmt::format("MPI collectives of {}, in a run of {:.3f} s", whose, run / 1e9) +
                     report_row("Call", "Taken", "Handed back", "Seconds   Share", "Why");
  std::uint64_t all_taken = 0;
  std::uint64_t all_handed_back = 0;
  std::uint64_t all_nanoseconds = 0;
  for (std::size_t function = 0; function < kFunctions; ++function) {
    const auto& [calls, nanoseconds] = counts.functions[function];
    const std::string name = Function::at(function).short_name();
    const std::uint64_t taken = calls.front();
    const std::uint64_t handed_back = std::reduce(calls.begin() + 1, calls.end());
    all_taken += taken;
    all_handed_back += handed_back;
    all_nanoseconds += nanoseconds;
    if (taken > 0 && handed_back == 0) text += report_row(name, taken, 0, time(nanoseconds), "");
    bool is_first = true;
    for (std::size_t reason = 1; reason < calls.size(); ++reason) {
      if (calls[reason] == 0) continue;
      text += is_first ? report_row(name, taken, calls[reason], time(nanoseconds), kReasons[reason])
                       : report_row("", "", calls[reason], "", kReasons[reason]);
      is_first = false;
    }
  }
  return text + report_row("All", all_taken, all_handed_back, time(all_nanoseconds), "");
}

}  // namespace sharp::mpi
