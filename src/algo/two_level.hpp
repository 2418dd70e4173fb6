#pragma once

#include "algo/schemes.hpp"
#include "algo/task.hpp"
#include "plan/plan.hpp"

namespace sharp {

// Reduces within each host, runs `across` between hosts, and spreads the result within each host,
// so that the vector crosses the network once for a host rather than once for a rank.
//
// Each host has the same number of leaders. They share the vector out among themselves, and the
// leaders that hold the same share on all hosts form a team.
Plan plan_two_level(const Scheme& across, Rank max_leaders, const Task& task);

}  // namespace sharp
