#include "algo/algorithms.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "algo/planners.hpp"
#include "algo/two_level.hpp"
#include "base/bytes.hpp"

namespace sharp {
namespace {

constexpr Rank kWidest = kMaxFanIn + 1;

Plan run_scheme(const Scheme& scheme, Rank radix, const Team& team) {
  const Layout layout = scheme.layout(team.size(), radix);
  PlanBuilder plan(layout);
  scheme.emit(plan, team, radix, {0, layout.blocks});
  return std::move(plan).finish();
}

// Host by host, so that neighbours in the team are neighbours in the machine room.
template <const Scheme& Chosen, Rank Radix>
Plan by_host(const Task& task) {
  return run_scheme(Chosen, Radix, Hierarchy(*task.shape, task.rank, 0).everybody);
}

template <const Scheme& Chosen>
Plan by_rank(const Task& task) {
  return run_scheme(Chosen, 2, Team::in_rank_order(task.shape->size(), task.rank));
}

template <const Scheme& Across, Rank MaxLeaders>
constexpr Algorithm two_level(const char* name) {
  const auto planner = [](const Task& task) {
    return plan_two_level(Across, 2, MaxLeaders, *task.shape, task.rank);
  };
  return {name, planner, nullptr, MaxLeaders};
}

// The limits below come from counting rounds and messages. None has been tuned on a real network.

// A tree's root sends each chunk several times. A chain's sends it once, but must wait to fill.
bool fills_a_chain(const Shape& shape, std::size_t bytes) {
  return bytes / shape.transfer_size() * std::bit_width(shape.hosts() - 1) >= shape.hosts();
}

bool is_worth_sharing(const Shape& shape, std::size_t bytes) {
  return shape.size() > 2 && (shape.hosts() <= 2 ? bytes >= 32 * KiB : fills_a_chain(shape, bytes));
}

// Whether a message for each other rank costs less than the further rounds that bundling takes.
bool are_messages_cheap(const Shape& shape, std::size_t bytes) {
  return shape.size() <= 4 || (shape.hosts() == 1 && (shape.size() <= kWidest || bytes > 256));
}

// Chunks are never finer than an element, so one of each section must fit in a message.
bool fits_a_message(const Shape& shape, std::size_t sections, std::size_t bytes) {
  constexpr std::size_t kLargestElement = 32;
  return sections * std::min(bytes, kLargestElement) <= shape.transfer_size();
}

template <std::size_t Limit>
bool totals_at_most(const Shape& shape, std::size_t bytes) {
  return bytes <= Limit / shape.size() && fits_a_message(shape, shape.size(), bytes);
}

bool is_worth_bundling(const Shape& shape, std::size_t bytes) {
  return bytes <= KiB && !are_messages_cheap(shape, bytes) &&
         fits_a_message(shape, shape.size(), bytes);
}

// A leader copies all of its host's data several times over.
bool is_worth_routing(const Shape& shape, std::size_t bytes) {
  return shape.hosts() > 1 && shape.size() > 8 && bytes <= KiB * shape.hosts() / shape.size() &&
         fits_a_message(shape, widest_parcel(shape), bytes);
}

constexpr auto kAllreduce = std::to_array<Algorithm>({
    {"doubling", by_host<kRecursiveMultiplying, 2>},
    {"flat", by_host<kRecursiveMultiplying, kWidest>},
    {"multiplying", by_host<kRecursiveMultiplying, 4>},
    {"tree", by_host<kTree, 8>},
    {"halving", by_host<kScatterGather, 2>},
    {"flat-split", by_host<kScatterGather, kWidest>},
    {"ring", by_host<kRing, 2>},
    two_level<kRecursiveMultiplying, 1>("two-level"),
    two_level<kScatterGather, 8>("two-level-halving"),
    two_level<kRing, 8>("two-level-ring"),
});
constexpr auto kBroadcast = std::to_array<Algorithm>({
    {"chain", broadcast_by_chain, fills_a_chain},
    {"tree", broadcast_by_tree},
});
constexpr auto kReduce = std::to_array<Algorithm>({
    {"chain", reduce_by_chain, is_worth_sharing},
    {"tree", reduce_by_tree},
});
constexpr auto kGather = std::to_array<Algorithm>({
    {"tree", gather_by_tree, is_worth_bundling},
    {"direct", gather_directly},
});
constexpr auto kScatter = std::to_array<Algorithm>({
    {"tree", scatter_by_tree, is_worth_bundling},
    {"direct", scatter_directly},
});
constexpr auto kAllgather = std::to_array<Algorithm>({
    {"direct", allgather_directly, are_messages_cheap},
    {"bruck", allgather_by_bruck, totals_at_most<256 * KiB>},
    {"ring", allgather_by_ring},
});
constexpr auto kReduceScatter = std::to_array<Algorithm>({
    {"direct", reduce_scatter_directly, are_messages_cheap},
    {"tree", reduce_scatter_by_tree, totals_at_most<32 * KiB>},
    {"ring", reduce_scatter_by_ring},
});
constexpr auto kAlltoall = std::to_array<Algorithm>({
    {"bruck", alltoall_by_bruck, is_worth_routing},
    {"direct", alltoall_directly},
});

constexpr auto kOrderedAllreduce = std::to_array<Algorithm>({
    {"ordered-doubling", by_rank<kRecursiveMultiplying>},
    {"ordered-halving", by_rank<kScatterGather>},
});
constexpr auto kOrderedReduce = std::to_array<Algorithm>({{"ordered-tree", reduce_in_rank_order}});
constexpr auto kOrderedReduceScatter =
    std::to_array<Algorithm>({{"ordered-tree", reduce_scatter_in_rank_order}});

// In a group of one, the input crosses the self lane to the output.
Plan plan_alone() {
  PlanBuilder plan({});
  plan.receive(0, Blocks{0, 1});
  plan.send(0, Blocks{0, 1});
  plan.wait();
  return std::move(plan).finish();
}

}  // namespace

Plan Algorithm::plan(const Shape& shape, Rank rank, Rank root, bool in_place) const {
  return shape.size() == 1 ? plan_alone() : planner({&shape, rank, root, in_place});
}

Rank Algorithm::network_users(const Shape& shape) const {
  if (max_leaders > 0) return count_leaders(shape, max_leaders);
  return static_cast<Rank>(shape.ranks_by_host().front().size());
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
