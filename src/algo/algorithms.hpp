#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "algo/planners.hpp"
#include "base/collective.hpp"
#include "plan/cost.hpp"
#include "plan/plan.hpp"
#include "topo/shape.hpp"

namespace sharp {

// A way to do one collective that is right for every shape. An allreduce of no elements is a
// barrier. A collective whose parts have counts of their own has the algorithms of the one without.
struct Algorithm {
  const char* name;
  void (*planner)(PlanBuilder& plan, const Task& task);
  // The rest is what the cost model cannot see in the first rank's plan.
  //
  // The most ranks of a host that talk to other hosts at the same time, or 0 for all.
  Rank max_leaders = 0;
  // Whether the data passes through every host in turn.
  bool is_chain = false;
  // The most sections that one of its messages has, if it bundles them.
  std::size_t (*bundle)(const Shape& shape) = nullptr;
  // Its ranks differ in their work, and its chain is one of ranks.
  bool is_scan = false;
  // Its plans may have several stripes, which change no bit of the result: see StripedCut.
  bool has_stripes = false;
  // It may send the same data across the boundary of a domain many times.
  bool ignores_domains = false;
  // The ranks of a small domain take more rounds than the first.
  bool burdens_small_domains = false;
  // It takes a round for each section that it passes on, and may keep them all in its work buffer.
  bool relays_sections = false;
  // Between hosts, the most that one chunk of such an algorithm has in all its sections.
  static constexpr std::size_t kMostRelayedBytes = 4 * MiB;

  Plan plan(const Shape& shape, Rank rank, Rank root = 0, bool in_place = false,
            std::uint32_t stripes = 1) const;
  // One for each rank that may have the most work.
  std::vector<CostModel> cost_models(const Shape& shape,
                                     KernelSpeed kernel = KernelSpeed::fast) const;
  // Whether the cost model may choose it.
  bool suits(const Shape& shape) const;
  // Whether a lane can carry its messages, and its work buffer stays small, for a count of elements
  // that makes so many bytes.
  bool fits(const Shape& shape, std::size_t bytes) const;
};

// Of two algorithms that cost the same, the earlier is chosen.
std::span<const Algorithm> algorithms(Collective collective = Collective::allreduce);

// Those of a reduction whose order of operations depends on the number of ranks alone. All of them
// have the same order, except those of the scans.
std::span<const Algorithm> reproducible_algorithms(Collective collective);

// Those of a reduction that combine their operands in the order of the ranks. With
// `is_reproducible`, only those that also bracket them alike for any count and placement. A scan
// has none of its own, since all of its algorithms are in order.
std::span<const Algorithm> in_order_algorithms(Collective collective, bool is_reproducible = false);

// The allreduces in which aggregators may share. Without any, each gives the bits that it gives
// with them. The reproducible one is right only if hosts_are_subtrees().
std::span<const Algorithm> aggregated_algorithms(bool is_reproducible = false);

const Algorithm* find_algorithm(std::string_view name,
                                Collective collective = Collective::allreduce);

}  // namespace sharp
