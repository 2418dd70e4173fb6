#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "algo/algorithms.hpp"
#include "engine/settings.hpp"
#include "plan/plan.hpp"
#include "plan/shape.hpp"

namespace sharp {

// One rank's plan for every collective and size. The choice depends only on the shape and the
// rules, so all members make the same one. Everything is built at join, and nothing later.
class PlanBook : Pinned {
 public:
  struct Entry {
    const Algorithm* algorithm;
    Plan plan;
  };

  PlanBook(Shape shape, Rank rank, std::span<const AlgorithmRule> rules);

  const Entry& find(Collective collective, std::size_t bytes) const {
    for (const auto& [rule, entry] : forced_) {
      if (rule.covers(collective, bytes)) return entries_[entry];
    }
    // Class n holds the sizes above 2^(n-1), up to 2^n.
    const std::size_t size_class = std::bit_width(std::max<std::size_t>(bytes, 1) - 1);
    return entries_[by_size_[std::min(size_class, kSizeClasses - 1)]];
  }

  const Shape& shape() const { return shape_; }
  Rank rank() const { return rank_; }
  std::size_t transfer_size() const { return transfer_size_; }

 private:
  static constexpr std::size_t kSizeClasses = 31;  // Nothing changes beyond 1 GiB.

  std::uint8_t entry_for(const Algorithm& algorithm);

  Shape shape_;
  Rank rank_;
  std::size_t transfer_size_;
  std::vector<Entry> entries_;
  std::vector<std::pair<AlgorithmRule, std::uint8_t>> forced_;
  std::array<std::uint8_t, kSizeClasses> by_size_{};
};

// The books made last. Programs tend to join many groups of a few shapes.
class PlanCache {
 public:
  std::shared_ptr<const PlanBook> find(const Shape& shape, Rank rank,
                                       std::span<const AlgorithmRule> rules);

 private:
  static constexpr std::size_t kBooks = 16;

  std::vector<std::shared_ptr<const PlanBook>> books_;  // Oldest first.
};

}  // namespace sharp
