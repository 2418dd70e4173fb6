#pragma once

#include "plan/plan.hpp"

namespace sharp {

// Sets Step::is_last_use throughout a plan.
void mark_last_uses(Plan& plan);

}  // namespace sharp
