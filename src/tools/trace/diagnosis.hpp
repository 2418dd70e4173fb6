#pragma once

#include <set>
#include <string>
#include <vector>

#include "job.hpp"

namespace sharp::trace {

// A rank's role in a finding. The roles that are to blame come first.
enum class Role {
  deadlocked,
  never_entered,
  died,
  stopped,
  other_arguments,
  no_trace,
  silent,
  exited,
  awaited,  // By an aggregator.
  waiting,
  failed,
  finished
};

const char* name(Role role);

struct Statement {
  Role role;
  std::set<Rank> ranks;  // In the group, if the finding is about one that has no job_ranks.
  std::string text;
  std::vector<std::string> stack{};
  std::set<Rank> peers{};  // Whom they wait for, if they are blocked in an MPI program's call.
};

struct Finding {
  // "deadlock", "collective", "join", "aggregator", "point_to_point", "connections", "mpi" or
  // "processes".
  const char* subject;
  std::string headline;
  std::vector<Statement> statements{};
};

// Empty only if every rank has been seen to make progress or to end well.
std::vector<Finding> diagnose(Job& job);

}  // namespace sharp::trace
