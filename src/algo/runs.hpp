#pragma once

#include <vector>

#include "algo/team.hpp"
#include "plan/builder.hpp"

namespace sharp {

// A team of consecutive ranks, as runs of those that share a host. They take the place of a
// Hierarchy's hosts where operands must stay in order. With ranks placed host by host, the runs are
// the hosts.
struct Runs {
  // A run also ends at `level`, if that is one within hosts.
  Runs(const Shape& shape, const Team& team, Level level = Level::host);

  // Up a tree within each run, and then up one of the runs, to the rank `root`.
  void reduce(PlanBuilder& plan, Rank root, Blocks blocks) const;

  Team own;
  // A member of each run. Their `me` is this rank's run.
  Team firsts;
  Team lasts;
};

}  // namespace sharp
