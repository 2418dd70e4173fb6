#include "mpi/report.hpp"

#include <fmt/core.h>

#include <algorithm>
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
    "long buffer in device memory",
    "non-blocking call that may have a long buffer in device memory",
    "over 2 GiB with gaps",
    "this MPI has no progress hook for requests",
    "request under fault tolerance",
    "invalid arguments",
    "not in SHARP_MPI_COLLECTIVES",
    "another PMPI tool did not pass it on",
    "the provider did not start or join",
};

constexpr std::array<const char*, kNotes> kNoteTexts{
    "staged a short device buffer",
    "staged a long device buffer, for lack of a vote (see SHARP_MPI_DEVICE_MEMORY)",
    "voted on their buffers",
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

void CallCounter::add(Function function, Note note) {
  std::atomic_ref(counts_.functions[function.index()].notes[static_cast<std::size_t>(note)])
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

void AggregatorUse::add(const sharp_aggregation& endpoint) {
  sums.exchanged_bytes += endpoint.exchanged_bytes;
  sums.offloaded_bytes += endpoint.offloaded_bytes;
  sums.unaided_ns += endpoint.unaided_ns;
  sums.aided_ns += endpoint.aided_ns;
  maxima.listed = std::max<std::uint64_t>(maxima.listed, endpoint.listed);
  maxima.in_use = std::max<std::uint64_t>(maxima.in_use, endpoint.in_use);
}

std::string describe(const AggregatorUse& use) {
  const auto& [exchanged, offloaded, unaided, aided] = use.sums;
  const auto& [listed, in_use] = use.maxima;
  if (listed == 0) return {};
  if (offloaded == 0) {
    return fmt::format("\n  Aggregators: {} listed, and none was used: {}.", listed,
                       exchanged == 0 ? "no allreduce between hosts could gain from them"
                                      : "the hosts reduced all of the long allreduces themselves");
  }
  const auto ratio = [](std::uint64_t part, std::uint64_t whole) {
    return static_cast<double>(part) / static_cast<double>(std::max<std::uint64_t>(whole, 1));
  };
  return fmt::format(
      "\n  Aggregators: {:.1f}% of the long allreduces' bytes between hosts went through them, "
      "with "
      "{} of {} in use at the end."
      "\n  The cost model expects those calls to be {:.2f} times as fast as without aggregators.",
      100 * ratio(offloaded, exchanged), in_use, listed, ratio(unaided, aided));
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
    const auto& [calls, notes, nanoseconds] = counts.functions[function];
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
    for (std::size_t note = 0; note < kNotes; ++note) {
      if (notes[note] == 0) continue;
      text += fmt::format("\n    {}: {} {}", name, notes[note], kNoteTexts[note]);
    }
  }
  return text + report_row("All", all_taken, all_handed_back, time(all_nanoseconds), "");
}

}  // namespace sharp::mpi
