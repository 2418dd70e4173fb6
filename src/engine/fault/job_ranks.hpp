#pragma once

#include <string>
#include <string_view>

#include "engine/proto/routes.hpp"

namespace sharp {

// The members of a group word its failures with their ranks in the group, which mean little to a
// user who knows the processes by their ranks in the job. If the application has given those
// (sharp_ops_ep.number_members), this puts them in place of each "rank N" and "root N".
std::string with_job_ranks(std::string_view text, const Routes& routes);

// The members' ranks in the job, such as "4,0,2". Empty unless all have one.
std::string list_job_ranks(const Routes& routes);

}  // namespace sharp
