#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "job.hpp"

namespace sharp::trace {

struct Observation {
  Record record;
  Origin origin;
};

enum class ProcessState {
  active,   // It began or ended some operation while it was watched.
  quiet,    // It did not, or was killed along with the whole job.
  stopped,  // As by a signal or a debugger. Only a process that records MPI's calls shows this.
  died,     // Before the others.
  left,     // It has exited or closed its endpoints, and is gone.
};

// The few records that bear on why a job is stuck or has failed.
struct Evidence {
  // The first collective of a group that is unfinished or has failed on some member.
  struct Unfinished {
    std::uint64_t sequence;
    std::map<Rank, Observation> calls{};  // By rank in the group.
  };

  // If any process is alive, this looks twice, and leaves out what has ended in between.
  explicit Evidence(Job& job);

  ProcessState state_of(const Process& process) const;
  // How long before `latest` it last began or ended an operation, did that or polled, and was
  // alive.
  std::uint64_t time_since_work(const Process& process) const;
  std::uint64_t silence_of(const Process& process) const;
  std::uint64_t absence_of(const Process& process) const;
  // A live process is still in an open call now, even if it has stopped polling.
  std::uint64_t time_in(const Observation& call) const;
  // An open call of a job that was killed may only just have begun.
  bool has_lasted(const Observation& call) const;

  std::vector<Observation>
      open;  // The ranks' joins, collectives, transfers of any kind, and MPI's calls.
  std::map<std::uint64_t, Unfinished> unfinished;                      // By group.
  std::map<std::pair<std::uint64_t, Rank>, Observation> latest_calls;  // By group and rank in it.
  // Of those that MPI ran, by endpoint and the text of their members.
  std::map<std::pair<const Endpoint*, std::uint16_t>, Observation> latest_mpi_collectives;
  // By members and rank: the oldest that is open, or else the latest.
  std::map<std::uint64_t, std::map<Rank, Observation>> joins;
  std::vector<Observation> failures;  // The first few, other than joins and collectives.
  // Of the aggregators: the sessions that are open or have failed, and the operands that they
  // await.
  std::vector<Observation> at_aggregators;
  // The ranks whose fragments have failed, by aggregator and status.
  std::map<std::pair<std::string, int>, std::set<Rank>> failed_fragments;
  std::uint64_t latest = 0;  // The last sign of life of any process, in job time.

 private:
  void watch(Job& job);
  void look_again(const Job& job);
  void note_progress(const Observation& observation);
  // A transient record is open, and has begun since the first look.
  void take(const Observation& observation, bool is_transient = false);
  void take_from_aggregator(const Observation& observation);

  bool is_any_alive_ = false;
  std::map<const Process*, std::uint64_t> last_work_;  // By its own clock.
  std::set<const Process*> active_;
  std::set<const Process*> stopped_;
};

}  // namespace sharp::trace
