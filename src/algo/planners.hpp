#pragma once

#include <cstddef>
#include <optional>

#include "plan/builder.hpp"

// The planners, for groups of two or more. Each collective's are described in a file of its own.
// Those of allreduce are built from the schemes of schemes.hpp. Each is given an empty builder.
namespace sharp {

// What one rank's plan may depend on.
struct Task {
  const Shape* shape;
  Rank rank;
  Rank root = 0;
  bool in_place = false;      // Other ranks may differ in this, so it must not change the messages.
  std::uint32_t stripes = 1;  // For an algorithm that has them: see StripedCut.
};

struct Scheme;

// Reduces within each host, runs `across` between hosts, and spreads the result within each host,
// so that the vector crosses the network once for a host rather than once for a rank.
//
// Each host has the same number of leaders, spread over its domains. They share the vector out, and
// the leaders that hold the same share on all hosts form a team. Given the `order` in which
// `across` folds, aggregators may share in its work.
void plan_two_level(PlanBuilder& plan, const Scheme& across, Rank max_leaders, const Task& task,
                    std::optional<FoldOrder> order = std::nullopt);

// Whether each host's ranks are one branch of the tree that reproducible reductions follow.
bool hosts_are_subtrees(const Shape& shape);
// If they are, this follows that tree with one leader for each host, and aggregators may share in
// it.
void allreduce_reproducibly_by_host(PlanBuilder& plan, const Task& task);

void allreduce_by_levels(PlanBuilder& plan, const Task& task);
void allreduce_by_levels_in_shares(PlanBuilder& plan, const Task& task);

// These and the others named "in order" combine their operands in the order of the ranks.
void plan_in_order(PlanBuilder& plan, const Scheme& scheme, Rank radix, const Task& task);
void allreduce_in_order_by_runs(PlanBuilder& plan, const Task& task);

void broadcast_by_tree(PlanBuilder& plan, const Task& task);
void broadcast_by_chain(PlanBuilder& plan, const Task& task);

void reduce_by_tree(PlanBuilder& plan, const Task& task);
void reduce_by_chain(PlanBuilder& plan, const Task& task);
// The most ranks of a host among which it shares the vector out.
inline constexpr Rank kMostShares = 8;
void reduce_reproducibly(PlanBuilder& plan, const Task& task);
void reduce_in_order(PlanBuilder& plan, const Task& task);
void reduce_in_order_by_runs(PlanBuilder& plan, const Task& task);

void gather_directly(PlanBuilder& plan, const Task& task);
void gather_by_tree(PlanBuilder& plan, const Task& task);
void scatter_directly(PlanBuilder& plan, const Task& task);
void scatter_by_tree(PlanBuilder& plan, const Task& task);

void allgather_directly(PlanBuilder& plan, const Task& task);
void allgather_by_bruck(PlanBuilder& plan, const Task& task);
void allgather_by_ring(PlanBuilder& plan, const Task& task);
void allgather_by_levels(PlanBuilder& plan, const Task& task);

void reduce_scatter_directly(PlanBuilder& plan, const Task& task);
void reduce_scatter_by_tree(PlanBuilder& plan, const Task& task);
void reduce_scatter_by_ring(PlanBuilder& plan, const Task& task);
void reduce_scatter_by_levels(PlanBuilder& plan, const Task& task);
void reduce_scatter_reproducibly(PlanBuilder& plan, const Task& task);
void reduce_scatter_in_order(PlanBuilder& plan, const Task& task);
void reduce_scatter_in_order_by_tree(PlanBuilder& plan, const Task& task);

void alltoall_directly(PlanBuilder& plan, const Task& task);
void alltoall_by_bruck(PlanBuilder& plan, const Task& task);
// The most sections that one of its messages can have.
std::size_t widest_bundle(const Shape& shape);

// These are all in order, and serve a group of one too.
void scan_by_multiplying(PlanBuilder& plan, const Task& task, bool is_exclusive, Rank radix);
void scan_by_runs(PlanBuilder& plan, const Task& task, bool is_exclusive);
void scan_by_chain(PlanBuilder& plan, const Task& task, bool is_exclusive);

}  // namespace sharp
