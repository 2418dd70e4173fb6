#pragma once

#include <cstddef>

#include "algo/task.hpp"
#include "plan/plan.hpp"

// The algorithms of every collective but allreduce, for groups of two or more. Each collective's
// are described in a file of its own.
namespace sharp {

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
std::size_t widest_parcel(const Shape& shape);

}  // namespace sharp
