#pragma once

#include <optional>
#include <string>

#include "base/status.hpp"
#include "engine/fault/fault_context.hpp"
#include "engine/proto/routes.hpp"

// Adds addresses and interfaces to messages about members that cannot be reached. The lanes that
// fail know only ranks.
namespace sharp {

// The member that `failure` names last, if it may be about the way there and gives no address yet.
std::optional<Rank> find_unreached(const Error& failure, std::size_t group_size);

// " (at 10.0.0.4, seen from 10.0.0.1 on eth0)", or nothing for a member on this host.
std::string describe_reach(const FaultContext& context, const Routes& routes, Rank member);

Error with_reach(const Error& failure, const FaultContext& context, const Routes& routes);

}  // namespace sharp
