#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "algo/hierarchy.hpp"
#include "plan/collective.hpp"
#include "plan/plan.hpp"
#include "plan/shape.hpp"

namespace sharp {

// A way to do one collective that is right for every shape. An allreduce of no elements is a
// barrier.
struct Algorithm {
  const char* name;
  Plan (*planner)(const Task& task);
  // For all but allreduce, which has a cost model. Null for one that suits whatever is left.
  bool (*suits)(const Shape& shape, std::size_t bytes) = nullptr;
  // For a two-level allreduce, the most ranks of a host that talk to other hosts.
  Rank max_leaders = 0;

  Plan plan(const Shape& shape, Rank rank, Rank root = 0, bool in_place = false) const;
  // How many ranks of rank 0's host talk to other hosts at the same time.
  Rank network_users(const Shape& shape) const;
};

// Of two algorithms that cost the same, or that both suit, the earlier is chosen.
std::span<const Algorithm> algorithms(Collective collective = Collective::allreduce);

// Those of a reduction whose order of operations depends on the number of ranks alone. All of them,
// of all three collectives, have the same order.
std::span<const Algorithm> reproducible_algorithms(Collective collective);

const Algorithm* find_algorithm(std::string_view name,
                                Collective collective = Collective::allreduce);

}  // namespace sharp
