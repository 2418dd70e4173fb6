#pragma once

#include "plan/plan.hpp"

namespace sharp {

// Sets Step::is_last_use throughout a plan.
void mark_last_uses(Plan& plan);
// And Step::invites_reply.
void mark_invitations(Plan& plan);

}  // namespace sharp
