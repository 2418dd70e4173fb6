#pragma once

#include <set>
#include <string>
#include <vector>

#include "job.hpp"

namespace sharp::trace {

// A rank's role in a finding. The roles that are to blame come first.
enum class Role {
  never_entered,
  died,
  stopped,
  other_arguments,
  no_trace,
  waiting,
  failed,
  finished
};

const char* name(Role role);

struct Statement {
  Role role;
  std::set<Rank> ranks;  // In the group, if the finding is about one.
  std::string text;
  std::vector<std::string> stack{};
};

struct Finding {
  const char* subject;  // "collective", "join", "point_to_point", "connections" or "processes".
  std::string headline;
  std::vector<Statement> statements{};
};

// Empty if all is well.
std::vector<Finding> diagnose(Job& job);

}  // namespace sharp::trace
