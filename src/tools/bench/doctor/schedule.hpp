#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tools/bench/doctor/examination.hpp"

// Which trials to run. The hosts that have an endpoint form a ring, and each is tried with its two
// neighbours, so that a fault shows twice at the host that has it and once at each neighbour.
//
// Ports are paired by what reaches what, since rails may be separate subnets, and hosts may name
// them differently or lack some. A port is tried with the neighbour's port of the same name, then
// with those that have yet to reach this host, and then with the rest, until one works.
namespace sharp::bench::doctor {

// After this many failures with one neighbour, a port is given up. Each may take a time-out.
inline constexpr std::size_t kMostFailures = 4;

// The next trials, in which no host is twice. None when all is done. With `striped`, neighbours
// that have a working pair of ports also try the ports that sharp chooses, together.
std::vector<Trial> next_round(std::span<const Host> hosts, std::span<const Trial> done,
                              bool striped);

}  // namespace sharp::bench::doctor
