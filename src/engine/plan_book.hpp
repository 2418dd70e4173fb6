#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "algo/algorithms.hpp"
#include "engine/settings.hpp"
#include "plan/plan.hpp"
#include "plan/shape.hpp"

namespace sharp {

// One rank's plan for every call. The choice depends only on the shape and the settings, so all
// members make the same one. The usual allreduces are planned at join, and others on first use.
class PlanBook : Pinned {
 public:
  struct Entry {
    const Algorithm* algorithm;
    Plan plan;
  };

  PlanBook(Shape shape, Rank rank, const Settings& settings);

  const Algorithm& choose(const Arguments& call) const;
  // The entry lasts as long as the book.
  const Entry& find(const Request& request) const {
    if (is_plain_ && is_allreduce(request.collective)) [[likely]] {
      return *allreduces_[size_class(request.bytes())];
    }
    return find_slowly(request);
  }

  const Shape& shape() const { return shape_; }
  Rank rank() const { return rank_; }
  std::size_t transfer_size() const { return transfer_size_; }

 private:
  static constexpr std::size_t kSizeClasses = 31;  // Nothing changes beyond 1 GiB.

  using BySize = std::array<const Entry*, kSizeClasses>;
  using Key = std::tuple<const Algorithm*, Rank, bool>;  // With the root, and whether in place.

  static bool is_allreduce(Collective collective) {
    return collective == Collective::allreduce || collective == Collective::barrier;
  }
  // Class n holds the sizes above 2^(n-1), up to 2^n.
  static std::size_t size_class(std::size_t bytes) {
    return std::min<std::size_t>(std::bit_width(std::max<std::size_t>(bytes, 1) - 1),
                                 kSizeClasses - 1);
  }

  BySize choose_by_cost(std::span<const Algorithm> candidates) const;
  const Entry& find_slowly(const Request& request) const;
  const Entry& entry_for(const Algorithm& algorithm, Rank root, bool in_place) const;

  Shape shape_;
  Rank rank_;
  std::size_t transfer_size_;
  std::vector<AlgorithmRule> rules_;
  bool is_reproducible_;
  bool is_plain_;  // Neither of those.
  mutable std::map<Key, Entry> entries_;
  BySize allreduces_;
  BySize ordered_allreduces_{};
};

// The books made last. Programs tend to join many groups of a few shapes.
class PlanCache {
 public:
  std::shared_ptr<const PlanBook> find(const Shape& shape, Rank rank, const Settings& settings);

 private:
  static constexpr std::size_t kBooks = 16;

  std::vector<std::shared_ptr<const PlanBook>> books_;  // Oldest first.
};

}  // namespace sharp
