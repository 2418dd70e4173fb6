#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "algo/algorithms.hpp"
#include "base/non_movable.hpp"
#include "engine/proto/arguments.hpp"
#include "plan/short_plan.hpp"
#include "topo/shape.hpp"

namespace sharp {

// One item of FI_SHARP_ALGO.
struct AlgorithmRule {
  std::optional<Collective> collective;  // Empty for all that have an algorithm of that name.
  std::size_t min_bytes = 0;
  std::size_t max_bytes = SIZE_MAX;
  const Algorithm* algorithm = nullptr;

  bool covers(Collective called, std::size_t bytes) const {
    return collective.value_or(called) == called && min_bytes <= bytes && bytes <= max_bytes;
  }
};

// The settings that decide how a collective runs.
struct PlanOptions {
  std::vector<AlgorithmRule> algorithm_rules;
  bool reproducible = false;
  std::size_t streaming_threshold = SIZE_MAX;
};

// One rank's plan for every call. The choice depends only on the shape and the options, so all
// members make the same one. Each collective is priced, and each plan made, on first use.
class PlanCache : NonMovable {
 public:
  struct Entry {
    const Algorithm* algorithm;
    Plan plan;
    std::optional<ShortPlan> short_plan;
  };

  PlanCache(Shape shape, Rank rank, PlanOptions options);

  const Algorithm& choose(const Arguments& call) const;
  // The entry lasts as long as the cache.
  const Entry& find(const Arguments& call, bool in_place = false) const;

  const Shape& shape() const { return shape_; }
  Rank rank() const { return rank_; }
  std::size_t transfer_size() const { return transfer_size_; }
  std::size_t short_limit() const { return short_limit_; }  // The fast path's longest message.
  std::size_t streaming_threshold() const { return options_.streaming_threshold; }

 private:
  static constexpr std::size_t kSizeClasses = 29;  // Nothing changes beyond 256 MiB.

  using BySize = std::array<const Algorithm*, kSizeClasses>;
  using Key = std::tuple<const Algorithm*, Rank, bool>;  // With the root, and whether in place.

  BySize price(std::span<const Algorithm> candidates) const;
  Entry make_entry(const Algorithm& algorithm, Rank root, bool in_place) const;

  Shape shape_;
  Rank rank_;
  PlanOptions options_;
  std::size_t transfer_size_;
  std::size_t short_limit_;
  mutable std::map<Key, Entry> entries_;
  // The cheapest algorithms by collective: of all, and of the reproducible ones.
  mutable std::array<std::array<BySize, 2>, kCollectives> cheapest_{};
};

// The caches made last, which groups of the same shape share.
class PlanCacheSet {
 public:
  std::shared_ptr<const PlanCache> find(const Shape& shape, Rank rank, const PlanOptions& options);

 private:
  static constexpr std::size_t kMostCaches = 16;

  std::vector<std::shared_ptr<const PlanCache>> caches_;  // Oldest first.
};

}  // namespace sharp
