#include "algo/algorithms.hpp"

#include <algorithm>
#include <array>

#include "algo/two_level.hpp"

namespace sharp {
namespace {

constexpr Rank kWidest = kMaxFanIn + 1;

constexpr auto kAlgorithms = std::to_array<Algorithm>({
    {"doubling", &kRecursiveMultiplying, 2, 0},
    {"flat", &kRecursiveMultiplying, kWidest, 0},
    {"multiplying", &kRecursiveMultiplying, 4, 0},
    {"tree", &kTree, 8, 0},
    {"halving", &kScatterGather, 2, 0},
    {"flat-split", &kScatterGather, kWidest, 0},
    {"ring", &kRing, 2, 0},
    {"two-level", &kRecursiveMultiplying, 2, 1},
    {"two-level-halving", &kScatterGather, 2, 8},
    {"two-level-ring", &kRing, 2, 8},
});

// A group of one has nothing to reduce: the input crosses the self lane to the output.
Plan plan_alone() {
  PlanBuilder plan({});
  plan.receive(0, {0, 1});
  plan.send(0, {0, 1});
  plan.wait();
  return std::move(plan).finish();
}

// Host by host, so that neighbours in the team are neighbours in the machine room.
Team everybody(const Shape& shape, Rank rank) {
  Team team;
  for (const std::vector<Rank>& host : shape.ranks_by_host()) {
    team.ranks.insert(team.ranks.end(), host.begin(), host.end());
  }
  team.me = static_cast<Rank>(std::ranges::find(team.ranks, rank) - team.ranks.begin());
  return team;
}

}  // namespace

Plan Algorithm::plan(const Shape& shape, Rank rank) const {
  if (shape.size() == 1) return plan_alone();
  if (max_leaders > 0) return plan_two_level(*scheme, radix, max_leaders, shape, rank);

  const Layout layout = scheme->layout(shape.size(), radix);
  PlanBuilder plan(layout);
  scheme->emit(plan, everybody(shape, rank), radix, {0, layout.blocks});
  return std::move(plan).finish();
}

Rank Algorithm::network_users(const Shape& shape) const {
  if (max_leaders > 0) return count_leaders(shape, max_leaders);
  return static_cast<Rank>(shape.ranks_by_host().front().size());
}

std::span<const Algorithm> algorithms() {
  return kAlgorithms;
}

const Algorithm* find_algorithm(std::string_view name) {
  const auto* found = std::ranges::find(kAlgorithms, name, &Algorithm::name);
  return found == kAlgorithms.end() ? nullptr : found;
}

}  // namespace sharp
