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
      eager_limit_(std::min(
          {transfer_size_, shape_.local_costs().eager_limit, shape_.remote_costs().eager_limit})),
      short_limit_(std::min(ZeroCopy::kShortest - 1, eager_limit_)) {}

[[gnu::noinline]] PlanCache::BySize PlanCache::price(std::span<const Algorithm> candidates) const {
  BySize best;
  best.fill(candidates.data());
  std::array<std::uint64_t, kSizeClasses> least;
  least.fill(UINT64_MAX);
  for (const Algorithm& algorithm : candidates) {
    if (!algorithm.fits(shape_, 1)) continue;
    const std::vector<CostModel> models = algorithm.cost_models(shape_);
    for (std::size_t size = 0;
         size < kSizeClasses && algorithm.fits(shape_, std::size_t{1} << size); ++size) {
      std::uint64_t time = 0;
      for (const CostModel& model : models) {
        time = std::max(time, model.time(std::size_t{1} << size));
      }
      if (time < least[size]) {
        least[size] = time;
        best[size] = &algorithm;
      }
    }
  }
  return best;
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

std::span<const Algorithm> PlanCache::candidates(Collective collective, unsigned demands) {
  if ((demands & kInOrder) != 0) {
    return in_order_algorithms(collective, (demands & kReproducible) != 0);
  }
  return demands == kReproducible ? reproducible_algorithms(collective) : algorithms(collective);
}

const Algorithm& PlanCache::cheapest(Collective collective, unsigned demands,
                                     std::size_t bytes) const {
  const Collective priced =
      collective == Collective::barrier ? Collective::allreduce : with_equal_parts(collective);
  std::unique_ptr<BySize>& by_size = cheapest_[index(priced)][demands];
  if (!by_size) by_size = std::make_unique<BySize>(price(candidates(priced, demands)));
  // Class n holds the sizes above 2^(n-1), up to 2^n.
  const std::size_t size_class = std::bit_width(std::max<std::size_t>(bytes, 1) - 1);
  return *(*by_size)[std::min(size_class, kSizeClasses - 1)];
}

const Algorithm& PlanCache::choose_by_size(Collective collective, unsigned demands,
                                           std::size_t bytes) const {
  for (const AlgorithmRule& rule : options_.algorithm_rules) {
    if (demands != 0 || !rule.covers(collective, bytes)) continue;
    if (const Algorithm* forced = find_algorithm(rule.algorithm->name, collective)) return *forced;
  }
  // Unequal parts are priced as so many of their mean size.
  return cheapest(collective, demands, has_parts(collective) ? bytes / shape_.size() : bytes);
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
    chosen = &cheapest(collective, 0, frame_size(collective));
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
  const Algorithm& chosen = choose_by_size(collective, demands, call.bytes());
  // Algorithm::fits knows neither of a user op's elements, nor of any larger than the mean part.
  const bool is_too_wide = (call.extent > 0 || has_parts(collective)) && chosen.bundle != nullptr &&
                           chosen.bundle(shape_) * call.element_bytes() > transfer_size_;
  return is_too_wide ? candidates(collective, demands).front() : chosen;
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
  return find(choose(call), call.count > 0 || is_pairwise(call.collective) ? call.root : 0,
              in_place);
}

const PlanCache::Entry& PlanCache::find(const Algorithm& algorithm, Rank root,
                                        bool in_place) const {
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
