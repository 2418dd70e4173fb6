#pragma once

#include "plan/plan.hpp"

namespace sharp {

// Sets Step::is_last_use throughout a plan.
void mark_last_uses(Plan& plan);
// Sets Step::offers_direct_write throughout a plan.
void mark_direct_writes(Plan& plan);

}  // namespace sharp
