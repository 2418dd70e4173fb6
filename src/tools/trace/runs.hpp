#pragma once

#include <vector>

#include "process.hpp"

namespace sharp::trace {

using Run = std::vector<Process>;

// Tells apart the runs that have shared a folder, and gives the earliest first. Processes belong
// together if they were in one group, or if they lived at the same time and their launchers do not
// say that they were of different jobs.
std::vector<Run> split_into_runs(std::vector<Process> processes);

}  // namespace sharp::trace
