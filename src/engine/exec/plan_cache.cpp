#include "engine/exec/plan_cache.hpp"

#include <algorithm>
#include <bit>

#include "engine/proto/zero_copy.hpp"
#include "plan/cost.hpp"
#include "plan/last_uses.hpp"

namespace sharp {

// The set-up lane takes 8 KiB eagerly too, and only a group of one sends on the self lane.
PlanCache::PlanCache(Shape shape, Rank rank, PlanOptions options)
    : shape_(std::move(shape)),
      rank_(rank),
      options_(std::move(options)),
      transfer_size_(shape_.transfer_size()),
      short_limit_(
          std::min({ZeroCopy::kShortest - 1, transfer_size_, shape_.local_costs().eager_limit,
                    shape_.remote_costs().eager_limit})) {}

[[gnu::noinline]] PlanCache::BySize PlanCache::price(std::span<const Algorithm> candidates) const {
  BySize best;
  best.fill(candidates.data());
  std::array<std::uint64_t, kSizeClasses> least;
  least.fill(UINT64_MAX);
  for (const Algorithm& algorithm : candidates) {
    if (!algorithm.fits(shape_, 1)) continue;
    const CostModel model(algorithm.plan(shape_, 0), shape_, algorithm.network_use(shape_));
    for (std::size_t size = 0;
         size < kSizeClasses && algorithm.fits(shape_, std::size_t{1} << size); ++size) {
      if (const std::uint64_t time = model.time(std::size_t{1} << size); time < least[size]) {
        least[size] = time;
        best[size] = &algorithm;
      }
    }
  }
  return best;
}

const Algorithm& PlanCache::choose(const Arguments& call) const {
  const std::size_t bytes = call.bytes();
  // With nothing to move, every collective is a barrier.
  const Collective collective = bytes == 0 && call.collective != Collective::allreduce
                                    ? Collective::barrier
                                    : call.collective;
  const bool is_reproducible =
      options_.reproducible && reduces(collective) && info(call.type).floating;
  for (const AlgorithmRule& rule : options_.algorithm_rules) {
    if (is_reproducible || !rule.covers(collective, bytes)) continue;
    if (const Algorithm* forced = find_algorithm(rule.algorithm->name, collective)) return *forced;
  }
  const Collective priced = collective == Collective::barrier ? Collective::allreduce : collective;
  BySize& cheapest = cheapest_[index(priced)][is_reproducible ? 1 : 0];
  if (cheapest.front() == nullptr) {
    cheapest = price(is_reproducible ? reproducible_algorithms(priced) : algorithms(priced));
  }
  // Class n holds the sizes above 2^(n-1), up to 2^n.
  const std::size_t size_class = std::bit_width(std::max<std::size_t>(bytes, 1) - 1);
  return *cheapest[std::min(size_class, kSizeClasses - 1)];
}

[[gnu::noinline]] PlanCache::Entry PlanCache::make_entry(const Algorithm& algorithm, Rank root,
                                                         bool in_place) const {
  Plan plan = algorithm.plan(shape_, rank_, root, in_place);
  mark_last_uses(plan);
  mark_direct_writes(plan);
  std::optional<ShortPlan> short_plan = ShortPlan::of(plan);
  return {&algorithm, std::move(plan), std::move(short_plan)};
}

const PlanCache::Entry& PlanCache::find(const Arguments& call, bool in_place) const {
  const Algorithm& algorithm = choose(call);
  const Rank root = call.count > 0 ? call.root : 0;
  const Key key{&algorithm, root, in_place};
  if (const auto known = entries_.find(key); known != entries_.end()) [[likely]] {
    return known->second;
  }
  return entries_.emplace(key, make_entry(algorithm, root, in_place)).first->second;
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
