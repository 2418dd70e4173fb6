#include "algo/algorithms.hpp"

#include <algorithm>
#include <array>

#include "algo/hierarchy.hpp"
#include "algo/planners.hpp"
#include "algo/schemes.hpp"

namespace sharp {
namespace {

constexpr Rank kWidest = kMaxFanIn + 1;

void run_scheme(PlanBuilder& plan, const Scheme& scheme, Rank radix, const Team& team) {
  const Layout layout = scheme.layout(team.size(), radix);
  plan.lay_out(layout);
  scheme.emit(plan, team, radix, {0, layout.blocks});
}

// Orders the team host by host, so that neighbours in it share a host where they can.
template <const Scheme& Chosen, Rank Radix>
void by_host(PlanBuilder& plan, const Task& task) {
  run_scheme(plan, Chosen, Radix, Hierarchy(*task.shape, task.rank, 0).everybody);
}

template <const Scheme& Chosen>
void by_rank(PlanBuilder& plan, const Task& task) {
  run_scheme(plan, Chosen, 2, Team::in_rank_order(task.shape->size(), task.rank));
}

template <const Scheme& Across, Rank MaxLeaders>
constexpr Algorithm two_level(const char* name) {
  const auto planner = [](PlanBuilder& plan, const Task& task) {
    plan_two_level(plan, Across, MaxLeaders, task);
  };
  return {name, planner, MaxLeaders};
}

std::size_t all_sections(const Shape& shape) {
  return shape.size();
}

constexpr auto kAllreduce = std::to_array<Algorithm>({
    {"doubling", by_host<kRecursiveMultiplying, 2>},
    {"flat", by_host<kRecursiveMultiplying, kWidest>},
    {"multiplying", by_host<kRecursiveMultiplying, 4>},
    {"tree", by_host<kTree, 8>},
    {"halving", by_host<kScatterGather, 2>},
    {"flat-split", by_host<kScatterGather, kWidest>},
    {"ring", by_host<kRing, 2>, 1},
    two_level<kRecursiveMultiplying, 1>("two-level"),
    two_level<kScatterGather, 8>("two-level-halving"),
    two_level<kRing, 8>("two-level-ring"),
});
constexpr auto kBroadcast = std::to_array<Algorithm>({
    {"tree", broadcast_by_tree, 1},
    {"chain", broadcast_by_chain, 1, true},
});
constexpr auto kReduce = std::to_array<Algorithm>({
    {"tree", reduce_by_tree, 1},
    {"chain", reduce_by_chain, kMostShares, true},
});
constexpr auto kGather = std::to_array<Algorithm>({
    {"direct", gather_directly, 1},
    {"tree", gather_by_tree, 1, false, all_sections},
});
constexpr auto kScatter = std::to_array<Algorithm>({
    {"direct", scatter_directly, 1},
    {"tree", scatter_by_tree, 1, false, all_sections},
});
constexpr auto kAllgather = std::to_array<Algorithm>({
    {"direct", allgather_directly},
    {"bruck", allgather_by_bruck, 1, false, all_sections},
    {"ring", allgather_by_ring, 1},
});
constexpr auto kReduceScatter = std::to_array<Algorithm>({
    {"direct", reduce_scatter_directly},
    {"tree", reduce_scatter_by_tree, 1, false, all_sections},
    {"ring", reduce_scatter_by_ring, 1},
});
constexpr auto kAlltoall = std::to_array<Algorithm>({
    {"direct", alltoall_directly},
    {"bruck", alltoall_by_bruck, 1, false, widest_bundle},
});

constexpr auto kOrderedAllreduce = std::to_array<Algorithm>({
    {"ordered-doubling", by_rank<kRecursiveMultiplying>},
    {"ordered-halving", by_rank<kScatterGather>},
});
constexpr auto kOrderedReduce = std::to_array<Algorithm>({{"ordered-tree", reduce_in_rank_order}});
constexpr auto kOrderedReduceScatter =
    std::to_array<Algorithm>({{"ordered-tree", reduce_scatter_in_rank_order}});

// In a group of one, the input crosses the self lane to the output.
void plan_alone(PlanBuilder& plan, const Task& /*task*/) {
  plan.receive(0, kOnlyBlock);
  plan.send(0, kOnlyBlock);
  plan.wait();
}

}  // namespace

Plan Algorithm::plan(const Shape& shape, Rank rank, Rank root, bool in_place) const {
  PlanBuilder builder;
  (shape.size() == 1 ? plan_alone : planner)(builder, {&shape, rank, root, in_place});
  return std::move(builder).finish();
}

NetworkUse Algorithm::network_use(const Shape& shape) const {
  return {max_leaders > 0 ? count_leaders(shape, max_leaders) : shape.largest_host(),
          is_chain && shape.hosts() > 2 ? shape.hosts() - 2 : 0};
}

// Chunks are never finer than an element, so one of each section must fit in a message.
bool Algorithm::fits(const Shape& shape, std::size_t bytes) const {
  constexpr std::size_t kLargestElement = 32;
  return bundle == nullptr ||
         bundle(shape) * std::min(bytes, kLargestElement) <= shape.transfer_size();
}

std::span<const Algorithm> algorithms(Collective collective) {
  switch (collective) {
    case Collective::barrier:
    case Collective::allreduce: return kAllreduce;
    case Collective::broadcast: return kBroadcast;
    case Collective::reduce: return kReduce;
    case Collective::gather: return kGather;
    case Collective::scatter: return kScatter;
    case Collective::allgather: return kAllgather;
    case Collective::reduce_scatter: return kReduceScatter;
    case Collective::alltoall: return kAlltoall;
  }
  return {};
}

std::span<const Algorithm> reproducible_algorithms(Collective collective) {
  switch (collective) {
    case Collective::allreduce: return kOrderedAllreduce;
    case Collective::reduce: return kOrderedReduce;
    case Collective::reduce_scatter: return kOrderedReduceScatter;
    default: return {};
  }
}

const Algorithm* find_algorithm(std::string_view name, Collective collective) {
  const std::span<const Algorithm> candidates = algorithms(collective);
  const auto found = std::ranges::find(candidates, name, &Algorithm::name);
  return found == candidates.end() ? nullptr : &*found;
}

}  // namespace sharp
