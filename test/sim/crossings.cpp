#include "sim/crossings.hpp"

#include "engine/exec/prepared_collective.hpp"
#include "lane/costs.hpp"
#include "support/plans.hpp"

namespace sharp::sim {
namespace {

Shape shape_on(const Topology& topology, bool is_known = true) {
  Shape shape(std::vector<std::uint64_t>(topology.localities.size()),
              is_known ? topology.localities : std::span<const Locality>());
  shape.set_costs(kShmCosts, kShmCosts);
  return shape;
}

// Rank 0's comes first.
std::vector<Rank> sizes_of_domains(const Topology& topology, Level level) {
  const Shape shape = shape_on(topology);
  const std::vector<Rank> ranks = shape.ranks_by_host().front();
  std::vector<Rank> sizes;
  for (Rank first = 0; first < ranks.size(); first += sizes.back()) {
    sizes.push_back(shape.domain_size(level, ranks[first]));
  }
  return sizes;
}

}  // namespace

std::vector<Topology> example_topologies() {
  const auto make = [](const char* name, Rank ranks, auto locate) {
    Topology topology{name, {}};
    for (Rank rank = 0; rank < ranks; ++rank) topology.localities.push_back(locate(rank));
    return topology;
  };
  const auto on_two_sockets = [](Rank core) {
    return Locality{core / 8 + 1, core / 96 + 1, core / 96 + 1};
  };
  return {
      make("2 sockets of 12 caches of 8 cores", 192, on_two_sockets),
      make("4 NUMA nodes of 16 cores", 64,
           [](Rank core) { return Locality{core / 16 + 1, core / 16 + 1, core / 32 + 1}; }),
      make("100 ranks, dealt to those 2 sockets in turn", 100,
           [&](Rank rank) { return on_two_sockets(rank % 2 * 96 + rank / 2); }),
      make("105 ranks, on the first cores of those 2 sockets", 105, on_two_sockets),
  };
}

Crossings count_crossings(const Topology& topology, Collective collective, std::size_t bytes,
                          bool is_known, Rank root) {
  const Shape real = shape_on(topology);
  const Arguments arguments{collective, DataType::float32, ReduceOp::sum, root,
                            bytes / sizeof(float)};
  Crossings crossings{.is_short = true};
  for (Rank rank = 0; rank < real.size(); ++rank) {
    const PlanCache plans(shape_on(topology, is_known), rank, {});
    PreparedCollective call(arguments, nullptr, rank, real.size());
    call.choose_plan(plans, 0, false);
    crossings.algorithm = call.chosen->algorithm->name;
    crossings.is_short &= call.is_short;

    const Layout& layout = call.chosen->plan.layout;
    const std::size_t chunks = call.is_short || bytes == 0 ? 1 : call.chunk_number(bytes) + 1;
    for (const auto [to, blocks] : test::sends_of(call.chosen->plan)) {
      for (const LevelType& type : kLevels) {
        if (real.crossing(rank, to) < type.level) continue;
        Crossings::Count& count = crossings.by_level[index(type.level)];
        count.messages += chunks;
        count.bytes += bytes * blocks / (layout.sectioned ? 1 : layout.blocks);
      }
    }
  }
  return crossings;
}

Crossings::Count least_crossings(const Topology& topology, Collective collective, std::size_t bytes,
                                 Level level) {
  const std::vector<Rank> sizes = sizes_of_domains(topology, level);
  const std::uint64_t ranks = topology.localities.size();
  const std::uint64_t others = sizes.size() - 1;
  // Where all must hear from all, it takes two messages for each domain but one.
  const std::uint64_t messages = has_root(collective) || is_scan(collective) ? others : 2 * others;
  std::uint64_t pairs = 0;
  for (const Rank size : sizes) pairs += size * (ranks - size);
  switch (collective) {
    case Collective::allreduce: return {messages, 2 * others * bytes};
    case Collective::gather:
    case Collective::scatter: return {messages, (ranks - sizes.front()) * bytes};
    case Collective::allgather:
    case Collective::reduce_scatter: return {messages, ranks * others * bytes};
    case Collective::alltoall: return {messages, pairs * bytes};
    default: return {messages, others * bytes};
  }
}

Rank count_domains(const Topology& topology, Level level) {
  return static_cast<Rank>(sizes_of_domains(topology, level).size());
}

}  // namespace sharp::sim
