#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "statements.hpp"
#include "symbols.hpp"
#include "waits.hpp"

namespace sharp::trace {

// The findings that go by rank, as opposed to those about one collective. Ranks are the job's.
class RankStates {
 public:
  RankStates(const Job& job, const Evidence& evidence, const WaitGraph& graph, Symbols& symbols)
      : job_(&job), evidence_(&evidence), graph_(&graph), symbols_(&symbols) {}

  std::vector<Finding> find_deadlocks();
  // Names each rank outside the deadlocks that was not seen to make progress or to end well. It
  // leaves out those that are `described` already, unless they are in a call that MPI runs.
  std::optional<Finding> describe_rest(const std::set<const Process*>& described);

 private:
  Finding describe_deadlock(const std::vector<Rank>& cycle);
  void describe_rank(Rank rank, const Process& process, bool is_awaited, Statements& statements);
  void describe_quiet_rank(Rank rank, const Process& process, Statements& statements);
  std::string calls_of(Rank rank) const;
  std::uint64_t time_blocked(Rank rank) const;
  std::vector<Statement> finish(const Statements& statements);

  const Job* job_;
  const Evidence* evidence_;
  const WaitGraph* graph_;
  Symbols* symbols_;
  std::set<Rank> deadlocked_;
  std::set<Rank> blocked_;  // Those that describe_rest() has listed.
};

}  // namespace sharp::trace
