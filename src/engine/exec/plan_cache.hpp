#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "algo/algorithms.hpp"
#include "engine/proto/request.hpp"
#include "engine/settings.hpp"
#include "plan/one_round.hpp"
#include "plan/plan.hpp"
#include "topo/shape.hpp"

namespace sharp {

// One rank's plan for every call. The choice depends only on the shape and the settings, so all
// members make the same one. Each collective is priced, and each plan made, on first use.
class PlanCache : NonMovable {
 public:
  struct Entry {
    const Algorithm* algorithm;
    Plan plan;
    std::optional<OneRound> one_round;
  };

  PlanCache(Shape shape, Rank rank, const Settings& settings);

  const Algorithm& choose(const Arguments& call) const;
  // The entry lasts as long as the book.
  const Entry& find(const Request& request) const {
    const Recent& last = recent_[index(request.collective)];
    const bool is_same = last.entry != nullptr && last.count == request.count &&
                         last.type == request.type && last.root == request.root &&
                         last.swaps_in_place == swaps_in_place(request);
    return is_same ? *last.entry : find_slowly(request);
  }

  const Shape& shape() const { return shape_; }
  Rank rank() const { return rank_; }
  std::size_t transfer_size() const { return transfer_size_; }

 private:
  static constexpr std::size_t kSizeClasses = 29;  // Nothing changes beyond 256 MiB.

  using BySize = std::array<const Algorithm*, kSizeClasses>;
  using Key = std::tuple<const Algorithm*, Rank, bool>;  // With the root, and whether in place.

  struct Recent {
    const Entry* entry = nullptr;
    std::size_t count = 0;
    Rank root = 0;
    DataType type{};
    bool swaps_in_place = false;
  };

  static bool swaps_in_place(const Request& request) {
    return request.collective == Collective::alltoall && request.input == request.output;
  }
  // Class n holds the sizes above 2^(n-1), up to 2^n.
  static std::size_t size_class(std::size_t bytes) {
    return std::min<std::size_t>(std::bit_width(std::max<std::size_t>(bytes, 1) - 1),
                                 kSizeClasses - 1);
  }

  const Algorithm& cheapest(std::span<const Algorithm> candidates, std::size_t bytes) const;
  const Entry& find_slowly(const Request& request) const;
  const Entry& entry_for(const Algorithm& algorithm, Rank root, bool in_place) const;

  Shape shape_;
  Rank rank_;
  std::size_t transfer_size_;
  std::vector<AlgorithmRule> rules_;
  bool is_reproducible_;
  mutable std::map<Key, Entry> entries_;
  mutable std::array<Recent, kCollectives> recent_{};
  mutable std::map<const Algorithm*, BySize> cheapest_;  // By the first of the candidates.
};

// The books made last. Programs tend to join many groups of a few shapes.
class PlanCacheSet {
 public:
  std::shared_ptr<const PlanCache> find(const Shape& shape, Rank rank, const Settings& settings);

 private:
  static constexpr std::size_t kBooks = 16;

  std::vector<std::shared_ptr<const PlanCache>> books_;  // Oldest first.
};

}  // namespace sharp
