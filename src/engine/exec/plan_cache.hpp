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
  bool covers_all_sizes(Collective called) const {
    return covers(called, 0) && max_bytes == SIZE_MAX;
  }
};

// The settings that decide how a collective runs.
struct PlanOptions {
  std::vector<AlgorithmRule> algorithm_rules;
  bool reproducible = false;
  std::size_t streaming_threshold = SIZE_MAX;
  bool is_streaming_threshold_default = false;  // Then a group goes by its shape.
  std::uint32_t listed_aggregators = 0;         // Whether or not they can be reached.
};

// One rank's plan for every call. The choice depends only on the shape and the options, so all
// members make the same one. Each collective is priced, and each plan made, on first use.
class PlanCache : NonMovable {
 public:
  struct Entry {
    const Algorithm* algorithm;
    Plan plan;
    std::optional<ShortPlan> short_plan;
    std::optional<CostModel> model;  // Rank 0's, if the plan has an Aggregation and one stripe.
  };

  PlanCache(Shape shape, Rank rank, PlanOptions options);

  const Algorithm& choose(const Arguments& call) const;
  // The entry lasts as long as the cache.
  const Entry& find(const Arguments& call, bool in_place = false) const;
  const Entry& find(const Algorithm& algorithm, Rank root, bool in_place,
                    std::uint32_t stripes = 1) const;

  // Where only two ranks know the count of a part, those that pass it on cannot know it. So an
  // algorithm that bundles carries only the start of each part, in a frame of this many bytes that
  // begins with the part's size. What does not fit goes directly.
  static constexpr std::size_t frame_size(Collective collective) {
    return collective == Collective::alltoallv ? 64 : 256;
  }

  const Shape& shape() const { return shape_; }
  Rank rank() const { return rank_; }
  std::size_t transfer_size() const { return transfer_size_; }
  // The longest message of this algorithm's chunks, for a count of elements that makes `bytes`.
  std::size_t transfer_size(const Algorithm& algorithm, std::size_t bytes) const {
    return shape_.hosts() > 1 ? price_of(algorithm, bytes).transfer : transfer_size_;
  }
  // What the cost model expects the call to take, in picoseconds.
  std::uint64_t estimate(const Arguments& call) const;
  // Whether aggregators may share in the call, if its plan lets them.
  bool may_offload(const Arguments& call) const;
  // How many the later chunks of the call have: see StripedCut.
  std::uint32_t stripes(const Entry& entry, const Arguments& call) const;
  // For an entry that has a model.
  Split split(const Entry& entry, std::size_t bytes, std::uint32_t stripes,
              const AggregatorCapacity& aggregators) const;
  // On every lane, and one transfer at most.
  std::size_t eager_limit() const { return eager_limit_; }
  // An element is never split, so it must fit in a message.
  std::size_t largest_element() const {
    return std::min(shape_.local_costs().max_transfer, shape_.remote_costs().max_transfer);
  }
  std::size_t short_limit() const { return short_limit_; }  // The fast path's longest message.
  std::size_t streaming_threshold() const {
    return options_.is_streaming_threshold_default ? shortest_uncached(shape_)
                                                   : options_.streaming_threshold;
  }

 private:
  static constexpr std::size_t kSizeClasses = 29;  // Nothing changes beyond 256 MiB.

  using BySize = std::array<const Algorithm*, kSizeClasses>;
  using Prices = std::array<Price, kSizeClasses>;
  // With the root, whether in place, and the stripes.
  using Key = std::tuple<const Algorithm*, Rank, bool, std::uint32_t>;

  // The best that some aggregators could do for an algorithm.
  struct Prospect {
    std::uint32_t stripes;
    std::uint64_t time;
  };

  // Which algorithms a call may take. These are bits.
  static constexpr unsigned kReproducible = 1;
  static constexpr unsigned kInOrder = 2;

  unsigned demands_of(Collective collective, const Arguments& call) const;
  KernelSpeed kernel_of(Collective collective, const Arguments& call) const;
  static std::span<const Algorithm> candidates(Collective collective, unsigned demands);
  const Algorithm* forced(Collective collective, std::size_t bytes) const;
  const Algorithm& choose_by_size(Collective collective, unsigned demands, std::size_t bytes,
                                  KernelSpeed kernel) const;
  const Algorithm* choose_aggregated(const Algorithm& rival, const Arguments& call) const;
  Prospect prospect(const Algorithm& algorithm, std::size_t bytes, std::uint32_t aggregators,
                    bool is_forced) const;
  const Algorithm& choose_pairwise(Collective collective) const;
  const Algorithm& cheapest(Collective collective, unsigned demands, std::size_t bytes,
                            KernelSpeed kernel) const;
  BySize compare(std::span<const Algorithm> candidates, KernelSpeed kernel) const;
  const Price& price_of(const Algorithm& algorithm, std::size_t bytes,
                        KernelSpeed kernel = KernelSpeed::fast) const;
  static std::size_t size_class(std::size_t bytes);
  Entry make_entry(const Algorithm& algorithm, Rank root, bool in_place,
                   std::uint32_t stripes) const;

  Shape shape_;
  Rank rank_;
  PlanOptions options_;
  std::size_t transfer_size_;
  std::size_t eager_limit_;
  std::size_t short_limit_;
  mutable std::map<Key, Entry> entries_;
  mutable std::map<std::pair<const Algorithm*, KernelSpeed>, Prices> prices_;
  // By whether the call is reproducible, and its size class. Null where none would gain.
  mutable std::map<std::pair<bool, std::size_t>, const Algorithm*> aggregated_;
  // By size class, and whether the algorithm is forced.
  mutable std::map<std::tuple<const Algorithm*, std::size_t, bool>, std::uint32_t> stripes_;
  // The cheapest algorithms by collective, demands and kernel, or null until they have been priced.
  mutable std::array<std::array<std::array<std::unique_ptr<BySize>, 2>, 4>, kCollectives>
      cheapest_{};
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
