#pragma once

#include "tools/bench/doctor/examination.hpp"
#include "tools/bench/doctor/probe.hpp"

namespace sharp::bench::doctor {

HostIdentity identify_host();

// Opens an endpoint with the user's settings, and fills in all but the host's name and rank.
void survey(Host& host, const Probe::Terms& terms);

// For a host's later ranks, which may take other ports than its first. It fills in only those, or
// the problem.
void survey_ports(Host& host, const Probe::Terms& terms);
// Adds what survey_ports has found on another rank of the host.
void add_rank(Host& host, const Host& later);

}  // namespace sharp::bench::doctor
