#pragma once

#include <span>
#include <string_view>

#include "algo/schemes.hpp"
#include "plan/plan.hpp"
#include "plan/shape.hpp"

namespace sharp {

// An allreduce that is right for every shape. Run on no elements, it is a barrier.
struct Algorithm {
  const char* name;
  const Scheme* scheme;
  Rank radix;
  // Zero runs the scheme on all ranks. Otherwise it runs across hosts only, for up to this many
  // ranks of each: see two_level.hpp.
  Rank max_leaders;

  Plan plan(const Shape& shape, Rank rank) const;
  // How many ranks of rank 0's host talk to other hosts at the same time.
  Rank network_users(const Shape& shape) const;
};

// Of two algorithms that cost the same, the earlier is chosen.
std::span<const Algorithm> algorithms();

const Algorithm* find_algorithm(std::string_view name);

}  // namespace sharp
