#include "engine/exec/plan_cache.hpp"

#include <algorithm>
#include <bit>

#include "aggregation/wanted_terms.hpp"
#include "algo/hierarchy.hpp"
#include "engine/proto/zero_copy.hpp"
#include "lane/costs.hpp"
#include "plan/cost.hpp"
#include "plan/last_uses.hpp"

namespace sharp {

static_assert(ZeroCopy::kShortest - 1 <= kLeastTransfer,
              "the fast path would not match a peer's chunks");

// The set-up lane takes eagerly whatever a lane that diverts to it would, and only a group of one
// sends on the self lane.
PlanCache::PlanCache(Shape shape, Rank rank, PlanOptions options)
    : shape_(std::move(shape)),
      rank_(rank),
      options_(std::move(options)),
      transfer_size_(shape_.transfer_size()),
      eager_limit_(std::min(
          {transfer_size_, shape_.local_costs().eager_limit, shape_.remote_costs().eager_limit})),
      short_limit_(std::min(ZeroCopy::kShortest - 1, eager_limit_)) {}

// Class n holds the sizes above 2^(n-1), up to 2^n.
std::size_t PlanCache::size_class(std::size_t bytes) {
  return std::min<std::size_t>(std::bit_width(std::max<std::size_t>(bytes, 1) - 1),
                               kSizeClasses - 1);
}

[[gnu::noinline]] const Price& PlanCache::price_of(const Algorithm& algorithm, std::size_t bytes,
                                                   KernelSpeed kernel) const {
  const std::pair key(&algorithm, kernel);
  auto known = prices_.find(key);
  if (known == prices_.end()) {
    const std::vector<CostModel> models = algorithm.cost_models(shape_, kernel);
    Prices prices;
    for (std::size_t size = 0; size < kSizeClasses; ++size) {
      prices[size] = best_price(models, shape_, std::size_t{1} << size);
    }
    known = prices_.emplace(key, prices).first;
  }
  return known->second[size_class(bytes)];
}

[[gnu::noinline]] PlanCache::BySize PlanCache::compare(std::span<const Algorithm> candidates,
                                                       KernelSpeed kernel) const {
  BySize best;
  best.fill(candidates.data());
  std::array<std::uint64_t, kSizeClasses> least;
  least.fill(UINT64_MAX);
  for (const Algorithm& algorithm : candidates) {
    if (!algorithm.suits(shape_)) continue;
    for (std::size_t size = 0;
         size < kSizeClasses && algorithm.fits(shape_, std::size_t{1} << size); ++size) {
      const std::uint64_t time = price_of(algorithm, std::size_t{1} << size, kernel).time;
      if (time < least[size]) {
        least[size] = time;
        best[size] = &algorithm;
      }
    }
  }
  return best;
}

std::uint64_t PlanCache::estimate(const Arguments& call) const {
  const Algorithm& algorithm = choose(call);
  const std::size_t bytes = call.bytes() / (has_parts(call.collective) ? shape_.size() : 1);
  return slowest_time(algorithm.cost_models(shape_, kernel_of(call.collective, call)), bytes,
                      transfer_size(algorithm, bytes));
}

// A user op may round, so it counts as floating point. Its reproducible algorithms are those in
// order, since they take elements of any size.
unsigned PlanCache::demands_of(Collective collective, const Arguments& call) const {
  if (!reduces(collective)) return 0;
  const bool is_reproducible =
      options_.reproducible && (info(call.type).floating || is_user(call.op));
  const bool is_in_order =
      call.op == ReduceOp::user_in_order || (is_reproducible && is_user(call.op));
  return (is_reproducible ? kReproducible : 0) |
         (is_in_order && !is_scan(collective) ? kInOrder : 0);
}

// Between hosts all are priced alike, and so share their prices.
KernelSpeed PlanCache::kernel_of(Collective collective, const Arguments& call) const {
  const bool is_native = call.type <= DataType::float64 && code(call.op) < kReduceOps;
  return is_native || !reduces(collective) || shape_.hosts() > 1 ? KernelSpeed::fast
                                                                 : KernelSpeed::slow;
}

std::span<const Algorithm> PlanCache::candidates(Collective collective, unsigned demands) {
  if ((demands & kInOrder) != 0) {
    return in_order_algorithms(collective, (demands & kReproducible) != 0);
  }
  return demands == kReproducible ? reproducible_algorithms(collective) : algorithms(collective);
}

const Algorithm& PlanCache::cheapest(Collective collective, unsigned demands, std::size_t bytes,
                                     KernelSpeed kernel) const {
  const Collective priced =
      collective == Collective::barrier ? Collective::allreduce : with_equal_parts(collective);
  std::unique_ptr<BySize>& by_size =
      cheapest_[index(priced)][demands][kernel == KernelSpeed::slow ? 1 : 0];
  if (!by_size) by_size = std::make_unique<BySize>(compare(candidates(priced, demands), kernel));
  return *(*by_size)[size_class(bytes)];
}

const Algorithm* PlanCache::forced(Collective collective, std::size_t bytes) const {
  for (const AlgorithmRule& rule : options_.algorithm_rules) {
    if (!rule.covers(collective, bytes)) continue;
    if (const Algorithm* found = find_algorithm(rule.algorithm->name, collective)) return found;
  }
  return nullptr;
}

const Algorithm& PlanCache::choose_by_size(Collective collective, unsigned demands,
                                           std::size_t bytes, KernelSpeed kernel) const {
  if (const Algorithm* rule = demands == 0 ? forced(collective, bytes) : nullptr) return *rule;
  // Unequal parts are priced as so many of their mean size.
  return cheapest(collective, demands, has_parts(collective) ? bytes / shape_.size() : bytes,
                  kernel);
}

// The choice gives the order of operations, and so must not depend on the aggregators that answer.
// It is an algorithm that costs about as much as its rival without any, and gains with plenty.
[[gnu::noinline]] const Algorithm* PlanCache::choose_aggregated(const Algorithm& rival,
                                                                const Arguments& call) const {
  const bool is_reproducible = demands_of(Collective::allreduce, call) != 0;
  if (!may_offload(call) || shape_.hosts() < 3 ||
      (!is_reproducible && forced(Collective::allreduce, call.bytes()) != nullptr)) {
    return nullptr;
  }
  const std::pair key(is_reproducible, size_class(call.bytes()));
  if (const auto known = aggregated_.find(key); known != aggregated_.end()) return known->second;

  const std::size_t bytes = std::size_t{1} << key.second;
  const std::uint64_t without = price_of(rival, bytes).time;
  const Algorithm* best = nullptr;
  std::uint64_t least = without - without / 20;
  for (const Algorithm& algorithm : aggregated_algorithms(is_reproducible)) {
    if (is_reproducible && !hosts_are_subtrees(shape_)) continue;
    if (price_of(algorithm, bytes).time >= without + without / 20) continue;
    const std::uint64_t aided = prospect(algorithm, bytes, shape_.hosts(), false).time;
    if (aided >= least) continue;
    best = &algorithm;
    least = aided;
  }
  return aggregated_[key] = best;
}

// None has answered yet, so they are taken to have the hosts' links, and the dearer transport.
PlanCache::Prospect PlanCache::prospect(const Algorithm& algorithm, std::size_t bytes,
                                        std::uint32_t aggregators, bool is_forced) const {
  const std::uint64_t megabits = aggregators * shape_.host_megabits();
  const std::uint64_t threads =
      count_leaders(shape_, algorithm.max_leaders) * kVerbsSessionMegabits;
  const AggregatorCapacity capacity{
      megabits, std::max(aggregators, static_cast<std::uint32_t>((megabits - 1) / threads + 1)),
      aggregation::wanted_fragment_size(shape_), kVerbsUplinkCosts};
  const CostModel model = algorithm.cost_models(shape_).front();
  const std::size_t transfer = transfer_size(algorithm, bytes);
  const std::uint32_t most = algorithm.has_stripes ? model.most_stripes(bytes, transfer) : 1;
  Prospect best{1, UINT64_MAX};
  for (std::uint32_t stripes = 1; stripes <= most; stripes *= 2) {
    const Split split = model.split(bytes, transfer, stripes, capacity, is_forced);
    best.time = std::min(best.time, split.aided_ps);
    // At nearly the same price, longer chunks wait for fewer votes.
    if (split.share > 0 && split.aided_ps <= best.time + best.time / 100) best.stripes = stripes;
  }
  return best;
}

bool PlanCache::may_offload(const Arguments& call) const {
  return options_.listed_aggregators > 0 && !is_user(call.op) &&
         shape_.hosts() <= aggregation::kMostHosts;
}

[[gnu::noinline]] std::uint32_t PlanCache::stripes(const Entry& entry,
                                                   const Arguments& call) const {
  const Algorithm& algorithm = *entry.algorithm;
  if (!algorithm.has_stripes || !may_offload(call) || shape_.hosts() == 1 ||
      entry.plan.layout.widest * call.element_bytes() > transfer_size(algorithm, call.bytes())) {
    return 1;
  }
  const std::size_t size = size_class(call.bytes());
  const bool is_forced = forced(Collective::allreduce, call.bytes()) == &algorithm;
  std::uint32_t& known = stripes_[{&algorithm, size, is_forced}];
  if (known == 0) {
    known =
        prospect(algorithm, std::size_t{1} << size, options_.listed_aggregators, is_forced).stripes;
  }
  return known;
}

Split PlanCache::split(const Entry& entry, std::size_t bytes, std::uint32_t stripes,
                       const AggregatorCapacity& aggregators) const {
  return entry.model.value().split(bytes, transfer_size(*entry.algorithm, bytes), stripes,
                                   aggregators,
                                   forced(Collective::allreduce, bytes) == entry.algorithm);
}

// No size is known to all, so the choice follows from the shape alone. Frames are a detour for a
// long part, which is worth risking only where they save messages between hosts.
const Algorithm& PlanCache::choose_pairwise(Collective collective) const {
  const Algorithm& direct = algorithms(collective).front();
  const Algorithm* chosen = nullptr;
  for (const AlgorithmRule& rule : options_.algorithm_rules) {
    if (chosen == nullptr && rule.covers_all_sizes(collective)) {
      chosen = find_algorithm(rule.algorithm->name, collective);
    }
  }
  if (chosen == nullptr && shape_.hosts() > 1) {
    chosen = &cheapest(collective, 0, frame_size(collective), KernelSpeed::fast);
  }
  const bool bundles = chosen != nullptr && chosen->bundle != nullptr && shape_.size() > 1 &&
                       chosen->bundle(shape_) * frame_size(collective) <= transfer_size_;
  return bundles ? *chosen : direct;
}

const Algorithm& PlanCache::choose(const Arguments& call) const {
  if (is_pairwise(call.collective)) return choose_pairwise(call.collective);
  // With nothing to move, every other collective is a barrier.
  const Collective collective = call.count == 0 && call.collective != Collective::allreduce
                                    ? Collective::barrier
                                    : call.collective;
  const unsigned demands = demands_of(collective, call);
  const Algorithm& chosen =
      choose_by_size(collective, demands, call.bytes(), kernel_of(collective, call));
  if (options_.listed_aggregators > 0 && collective == Collective::allreduce) [[unlikely]] {
    if (const Algorithm* aggregated = choose_aggregated(chosen, call)) return *aggregated;
  }
  // Algorithm::fits knows neither of a user op's elements, nor of any larger than the mean part.
  const bool is_too_wide = (call.extent > 0 || has_parts(collective)) && chosen.bundle != nullptr &&
                           chosen.bundle(shape_) * call.element_bytes() > transfer_size_;
  return is_too_wide ? candidates(collective, demands).front() : chosen;
}

[[gnu::noinline]] PlanCache::Entry PlanCache::make_entry(const Algorithm& algorithm, Rank root,
                                                         bool in_place,
                                                         std::uint32_t stripes) const {
  Plan plan = algorithm.plan(shape_, rank_, root, in_place, stripes);
  mark_last_uses(plan);
  mark_direct_writes(plan);
  std::optional<ShortPlan> short_plan = ShortPlan::of(plan);
  std::optional<CostModel> model;
  if (plan.aggregation && stripes == 1) model = algorithm.cost_models(shape_).front();
  return {&algorithm, std::move(plan), std::move(short_plan), std::move(model)};
}

const PlanCache::Entry& PlanCache::find(const Arguments& call, bool in_place) const {
  return find(choose(call), call.count > 0 || is_pairwise(call.collective) ? call.root : 0,
              in_place);
}

const PlanCache::Entry& PlanCache::find(const Algorithm& algorithm, Rank root, bool in_place,
                                        std::uint32_t stripes) const {
  const Key key{&algorithm, root, in_place, stripes};
  if (const auto known = entries_.find(key); known != entries_.end()) [[likely]] {
    return known->second;
  }
  return entries_.emplace(key, make_entry(algorithm, root, in_place, stripes)).first->second;
}

std::shared_ptr<const PlanCache> PlanCacheSet::find(const Shape& shape, Rank rank,
                                                    const PlanOptions& options) {
  for (const std::shared_ptr<const PlanCache>& cache : caches_) {
    if (cache->rank() == rank && cache->shape() == shape) return cache;
  }
  if (caches_.size() == kMostCaches) caches_.erase(caches_.begin());
  return caches_.emplace_back(std::make_shared<PlanCache>(shape, rank, options));
}

}  // namespace sharp
