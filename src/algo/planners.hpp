#pragma once

#include <cstddef>

#include "plan/plan.hpp"

// The planners, for groups of two or more. Each collective's are described in a file of its own.
// Those of allreduce are built from the schemes of schemes.hpp.
namespace sharp {

// What one rank's plan may depend on.
struct Task {
  const Shape* shape;
  Rank rank;
  Rank root = 0;
  bool in_place = false;  // Other ranks may differ in this, so it must not change the messages.
};

struct Scheme;

// Reduces within each host, runs `across` between hosts, and spreads the result within each host,
// so that the vector crosses the network once for a host rather than once for a rank.
//
// Each host has the same number of leaders. They share the vector out among themselves, and the
// leaders that hold the same share on all hosts form a team.
Plan plan_two_level(const Scheme& across, Rank max_leaders, const Task& task);

Plan broadcast_by_tree(const Task& task);
Plan broadcast_by_chain(const Task& task);

Plan reduce_by_tree(const Task& task);
Plan reduce_by_chain(const Task& task);
// The most ranks of a host among which it shares the vector out.
inline constexpr Rank kMostShares = 8;
Plan reduce_in_rank_order(const Task& task);

Plan gather_directly(const Task& task);
Plan gather_by_tree(const Task& task);
Plan scatter_directly(const Task& task);
Plan scatter_by_tree(const Task& task);

Plan allgather_directly(const Task& task);
Plan allgather_by_bruck(const Task& task);
Plan allgather_by_ring(const Task& task);

Plan reduce_scatter_directly(const Task& task);
Plan reduce_scatter_by_tree(const Task& task);
Plan reduce_scatter_by_ring(const Task& task);
Plan reduce_scatter_in_rank_order(const Task& task);

Plan alltoall_directly(const Task& task);
Plan alltoall_by_bruck(const Task& task);
// The most sections that one of its messages can have.
std::size_t widest_bundle(const Shape& shape);

}  // namespace sharp
