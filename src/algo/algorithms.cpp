#include "algo/algorithms.hpp"

#include <algorithm>
#include <array>

#include "algo/hierarchy.hpp"
#include "algo/planners.hpp"
#include "algo/runs.hpp"
#include "algo/schemes.hpp"

namespace sharp {
namespace {

constexpr Rank kMostLeaders = 8;

void run_scheme(PlanBuilder& plan, const Scheme& scheme, Rank radix, const Team& team) {
  const Layout layout = scheme.layout(team.size(), radix);
  plan.lay_out(layout);
  scheme.emit(plan, team, radix, {0, layout.blocks});
}

// Orders the team host by host, so that neighbours in it share a host where they can.
template <const Scheme& Chosen, Rank Radix>
constexpr Algorithm by_host(const char* name, Rank max_leaders = 0) {
  const auto planner = [](PlanBuilder& plan, const Task& task) {
    run_scheme(plan, Chosen, Radix, Hierarchy(*task.shape, task.rank, 0).everybody);
  };
  return {.name = name, .planner = planner, .max_leaders = max_leaders, .ignores_domains = true};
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

template <const Scheme& Across, FoldOrder Order>
constexpr Algorithm aggregated(const char* name) {
  const auto planner = [](PlanBuilder& plan, const Task& task) {
    plan_two_level(plan, Across, kMostLeaders, task, Order);
  };
  return {.name = name,
          .planner = planner,
          .max_leaders = kMostLeaders,
          .has_stripes = Order == FoldOrder::tree};
}

template <const Scheme& Chosen, Rank Radix>
void in_order(PlanBuilder& plan, const Task& task) {
  plan_in_order(plan, Chosen, Radix, task);
}

template <auto Planner, auto... Options>
constexpr Algorithm scan_of(const char* name, Rank max_leaders = 0, bool is_chain = false) {
  const auto planner = [](PlanBuilder& plan, const Task& task) { Planner(plan, task, Options...); };
  return {name, planner, max_leaders, is_chain, nullptr, true};
}

constexpr Algorithm by_levels_in_sections(decltype(Algorithm::planner) planner) {
  return {.name = "hierarchical",
          .planner = planner,
          .burdens_small_domains = true,
          .relays_sections = true};
}

std::size_t all_sections(const Shape& shape) {
  return shape.size();
}

constexpr auto kAllreduce = std::to_array<Algorithm>({
    by_host<kRecursiveMultiplying, 2>("doubling"),
    by_host<kRecursiveMultiplying, kWidestTeam>("flat"),
    by_host<kRecursiveMultiplying, 4>("multiplying"),
    by_host<kTree, 8>("tree"),
    by_host<kScatterGather, 2>("halving"),
    by_host<kScatterGather, kWidestTeam>("flat-split"),
    by_host<kRing, 2>("ring", 1),
    two_level<kRecursiveMultiplying, 1>("two-level"),
    two_level<kScatterGather, kMostLeaders>("two-level-halving"),
    two_level<kRing, kMostLeaders>("two-level-ring"),
    {"multi-level", allreduce_by_levels, 1},
    {.name = "multi-level-split",
     .planner = allreduce_by_levels_in_shares,
     .burdens_small_domains = true},
});
constexpr auto kAggregated = std::to_array<Algorithm>({
    aggregated<kScatterGather, FoldOrder::tree>("aggregated-halving"),
    aggregated<kRing, FoldOrder::ring>("aggregated-ring"),
});
constexpr auto kOrderedAggregated =
    std::to_array<Algorithm>({{.name = "ordered-aggregated",
                               .planner = allreduce_reproducibly_by_host,
                               .max_leaders = 1,
                               .has_stripes = true}});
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
    by_levels_in_sections(allgather_by_levels),
});
constexpr auto kReduceScatter = std::to_array<Algorithm>({
    {"direct", reduce_scatter_directly},
    {"tree", reduce_scatter_by_tree, 1, false, all_sections},
    {"ring", reduce_scatter_by_ring, 1},
    by_levels_in_sections(reduce_scatter_by_levels),
});
constexpr auto kAlltoall = std::to_array<Algorithm>({
    {"direct", alltoall_directly},
    {"bruck", alltoall_by_bruck, 1, false, widest_bundle},
});
template <bool IsExclusive>
constexpr auto kScan = std::to_array<Algorithm>({
    scan_of<scan_by_multiplying, IsExclusive, Rank{2}>("doubling"),
    scan_of<scan_by_multiplying, IsExclusive, kWidestTeam>("flat"),
    scan_of<scan_by_runs, IsExclusive>("two-level", 1),
    scan_of<scan_by_chain, IsExclusive>("chain", 1, true),
});

constexpr auto kOrderedAllreduce = std::to_array<Algorithm>({
    {"ordered-doubling", by_rank<kRecursiveMultiplying>},
    {"ordered-halving", by_rank<kScatterGather>},
});
constexpr auto kOrderedReduce = std::to_array<Algorithm>({{"ordered-tree", reduce_reproducibly}});
constexpr auto kOrderedReduceScatter =
    std::to_array<Algorithm>({{"ordered-tree", reduce_scatter_reproducibly}});
template <bool IsExclusive>
constexpr std::array kOrderedScan{
    scan_of<scan_by_multiplying, IsExclusive, Rank{2}>("ordered-doubling")};

// In each of these, the reproducible ones come first.
constexpr auto kInOrderAllreduce = std::to_array<Algorithm>({
    {"in-order-doubling", in_order<kRecursiveMultiplying, 2>},
    {"in-order-halving", in_order<kScatterGather, 2>},
    {"in-order-flat", in_order<kRecursiveMultiplying, kWidestTeam>},
    {"in-order-flat-split", in_order<kScatterGather, kWidestTeam>},
    {"in-order-two-level", allreduce_in_order_by_runs, 1},
});
constexpr auto kInOrderReduce = std::to_array<Algorithm>({
    {"in-order-tree", reduce_in_order},
    {"in-order-two-level", reduce_in_order_by_runs, 1},
});
constexpr auto kInOrderReduceScatter = std::to_array<Algorithm>({
    {"in-order-direct", reduce_scatter_in_order},
    {"in-order-tree", reduce_scatter_in_order_by_tree, 1, false, all_sections},
});

// In a group of one, the input crosses the self lane to the output.
void plan_alone(PlanBuilder& plan, const Task& /*task*/) {
  plan.receive(0, kOnlyBlock);
  plan.send(0, kOnlyBlock);
  plan.wait();
}

}  // namespace

Plan Algorithm::plan(const Shape& shape, Rank rank, Rank root, bool in_place,
                     std::uint32_t stripes) const {
  PlanBuilder builder;
  (shape.size() == 1 && !is_scan ? plan_alone : planner)(builder,
                                                         {&shape, rank, root, in_place, stripes});
  return std::move(builder).finish();
}

std::vector<CostModel> Algorithm::cost_models(const Shape& shape, KernelSpeed kernel) const {
  NetworkUse use{max_leaders > 0 ? count_leaders(shape, max_leaders) : shape.largest_host(), 0};
  if (!is_scan) {
    if (is_chain && shape.hosts() > 2) use.relays = shape.hosts() - 2;
    std::vector models{CostModel(plan(shape, 0), shape, use, kernel)};
    if (burdens_small_domains) {
      // Launchers fill domains in order, and so leave the smallest at the end of a host.
      const Rank last = std::ranges::min(shape.ranks_by_host(), {}, std::ranges::size).back();
      models.emplace_back(plan(shape, last), shape, use, kernel, last);
    }
    return models;
  }
  const Rank middle = shape.size() / 2;
  const Runs runs(shape, Team::in_rank_order(shape.size(), middle));
  if (is_chain && shape.size() > 2) {
    use.remote_hops = runs.lasts.size() - 1;
    use.local_hops = shape.size() - runs.lasts.size();
  }
  std::vector<CostModel> models;
  for (const Rank rank : {middle, runs.own.ranks.back(), shape.size() - 1}) {
    models.emplace_back(plan(shape, rank), shape, use, kernel, rank);
  }
  return models;
}

// The costs of the levels are estimates, and the model sees one rank's plan. So on a host that one
// round cannot cover, it is not trusted with algorithms that would flood the links between domains.
bool Algorithm::suits(const Shape& shape) const {
  constexpr Rank kMostRelayed = 256;
  if (relays_sections) {
    return shape.hosts() == 1 ? shape.has_domains()
                              : shape.has_shared_host() && shape.size() <= kMostRelayed;
  }
  return !ignores_domains || !shape.has_domains() || shape.largest_host() <= kWidestTeam;
}

// Chunks are never finer than an element, so one of each section must fit in a message.
bool Algorithm::fits(const Shape& shape, std::size_t bytes) const {
  constexpr std::size_t kLargestElement = 32;
  // Within a host, short chunks bound the work buffer.
  if (relays_sections) return shape.hosts() == 1 || shape.size() * bytes <= kMostRelayedBytes;
  return bundle == nullptr ||
         bundle(shape) * std::min(bytes, kLargestElement) <= shape.transfer_size();
}

std::span<const Algorithm> algorithms(Collective collective) {
  switch (collective) {
    case Collective::barrier:
    case Collective::allreduce: return kAllreduce;
    case Collective::broadcast: return kBroadcast;
    case Collective::reduce: return kReduce;
    case Collective::gatherv:
    case Collective::gather: return kGather;
    case Collective::scatterv:
    case Collective::scatter: return kScatter;
    case Collective::allgatherv:
    case Collective::allgather: return kAllgather;
    case Collective::reduce_scatterv:
    case Collective::reduce_scatter: return kReduceScatter;
    case Collective::alltoallv:
    case Collective::alltoall: return kAlltoall;
    case Collective::scan: return kScan<false>;
    case Collective::exscan: return kScan<true>;
  }
  return {};
}

std::span<const Algorithm> reproducible_algorithms(Collective collective) {
  switch (with_equal_parts(collective)) {
    case Collective::allreduce: return kOrderedAllreduce;
    case Collective::reduce: return kOrderedReduce;
    case Collective::reduce_scatter: return kOrderedReduceScatter;
    case Collective::scan: return kOrderedScan<false>;
    case Collective::exscan: return kOrderedScan<true>;
    default: return {};
  }
}

std::span<const Algorithm> in_order_algorithms(Collective collective, bool is_reproducible) {
  const auto of = [&](std::span<const Algorithm> all, std::size_t reproducible) {
    return is_reproducible ? all.first(reproducible) : all;
  };
  switch (with_equal_parts(collective)) {
    case Collective::allreduce: return of(kInOrderAllreduce, 2);
    case Collective::reduce: return of(kInOrderReduce, 1);
    case Collective::reduce_scatter: return of(kInOrderReduceScatter, 1);
    default: return {};
  }
}

std::span<const Algorithm> aggregated_algorithms(bool is_reproducible) {
  return is_reproducible ? std::span<const Algorithm>(kOrderedAggregated) : kAggregated;
}

const Algorithm* find_algorithm(std::string_view name, Collective collective) {
  const auto among = [&](std::span<const Algorithm> candidates) {
    const auto found = std::ranges::find(candidates, name, &Algorithm::name);
    return found == candidates.end() ? nullptr : &*found;
  };
  const Algorithm* found = among(algorithms(collective));
  return found == nullptr && collective == Collective::allreduce ? among(kAggregated) : found;
}

}  // namespace sharp
