#pragma once

#include "runs.hpp"

namespace sharp::trace {

// Gives every endpoint its rank in the job, and returns how many ranks there are, present or not.
Rank assign_ranks(Run& run);

}  // namespace sharp::trace
