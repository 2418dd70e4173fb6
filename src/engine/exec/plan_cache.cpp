#include "engine/exec/plan_cache.hpp"

#include "plan/cost.hpp"
#include "plan/last_uses.hpp"

namespace sharp {

PlanCache::PlanCache(Shape shape, Rank rank, const Settings& settings)
    : shape_(std::move(shape)),
      rank_(rank),
      transfer_size_(shape_.transfer_size()),
      rules_(settings.algorithm_rules),
      is_reproducible_(settings.reproducible) {}

const Algorithm& PlanCache::cheapest(std::span<const Algorithm> candidates,
                                     std::size_t bytes) const {
  if (const auto known = cheapest_.find(candidates.data()); known != cheapest_.end()) {
    return *known->second[size_class(bytes)];
  }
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
  cheapest_.emplace(candidates.data(), best);
  return *best[size_class(bytes)];
}

const Algorithm& PlanCache::choose(const Arguments& call) const {
  const std::size_t bytes = call.bytes();
  // With nothing to move, every collective is a barrier.
  const Collective collective = bytes == 0 && call.collective != Collective::allreduce
                                    ? Collective::barrier
                                    : call.collective;
  if (is_reproducible_ && reduces(collective) && info(call.type).floating) {
    return cheapest(reproducible_algorithms(collective), bytes);
  }
  for (const AlgorithmRule& rule : rules_) {
    if (!rule.covers(collective, bytes)) continue;
    if (const Algorithm* forced = find_algorithm(rule.algorithm->name, collective)) return *forced;
  }
  return cheapest(algorithms(collective), bytes);
}

const PlanCache::Entry& PlanCache::entry_for(const Algorithm& algorithm, Rank root,
                                             bool in_place) const {
  const Key key{&algorithm, root, in_place};
  auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    Plan plan = algorithm.plan(shape_, rank_, root, in_place);
    mark_last_uses(plan);
    mark_direct_writes(plan);
    std::optional<OneRound> round = OneRound::of(plan);
    entry = entries_.emplace(key, Entry{&algorithm, std::move(plan), std::move(round)}).first;
  }
  return entry->second;
}

[[gnu::noinline]] const PlanCache::Entry& PlanCache::find_slowly(const Request& request) const {
  const bool in_place = swaps_in_place(request);
  const Entry& entry = entry_for(choose(request), request.count > 0 ? request.root : 0, in_place);
  recent_[index(request.collective)] = {&entry, request.count, request.root, request.type,
                                        in_place};
  return entry;
}

std::shared_ptr<const PlanCache> PlanCacheSet::find(const Shape& shape, Rank rank,
                                                    const Settings& settings) {
  for (const std::shared_ptr<const PlanCache>& book : books_) {
    if (book->rank() == rank && book->shape() == shape) return book;
  }
  if (books_.size() == kBooks) books_.erase(books_.begin());
  return books_.emplace_back(std::make_shared<PlanCache>(shape, rank, settings));
}

}  // namespace sharp
