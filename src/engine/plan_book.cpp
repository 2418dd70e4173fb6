#include "engine/plan_book.hpp"

#include "plan/cost.hpp"

namespace sharp {

PlanBook::PlanBook(Shape shape, Rank rank, std::span<const AlgorithmRule> rules)
    : shape_(std::move(shape)), rank_(rank), transfer_size_(shape_.transfer_size()) {
  for (const AlgorithmRule& rule : rules) forced_.emplace_back(rule, entry_for(*rule.algorithm));

  struct Best {
    const Algorithm* algorithm = &algorithms().front();
    std::uint64_t time = UINT64_MAX;
  };
  std::array<Best, kSizeClasses> best;
  for (const Algorithm& algorithm : algorithms()) {
    if (algorithm.max_leaders > 0 && (shape_.hosts() == 1 || !shape_.has_shared_host())) continue;
    const Plan first = algorithm.plan(shape_, 0);
    const Rank senders = algorithm.network_users(shape_);
    for (std::size_t size_class = 0; size_class < kSizeClasses; ++size_class) {
      const std::uint64_t time =
          estimate_time(first, shape_, senders, std::size_t{1} << size_class);
      if (time < best[size_class].time) best[size_class] = {&algorithm, time};
    }
  }
  std::ranges::transform(best, by_size_.begin(),
                         [&](const Best& b) { return entry_for(*b.algorithm); });
}

std::uint8_t PlanBook::entry_for(const Algorithm& algorithm) {
  const auto at = std::ranges::find(entries_, &algorithm, &Entry::algorithm) - entries_.begin();
  if (at == std::ssize(entries_)) entries_.push_back({&algorithm, algorithm.plan(shape_, rank_)});
  return static_cast<std::uint8_t>(at);
}

std::shared_ptr<const PlanBook> PlanCache::find(const Shape& shape, Rank rank,
                                                std::span<const AlgorithmRule> rules) {
  for (const std::shared_ptr<const PlanBook>& book : books_) {
    if (book->rank() == rank && book->shape() == shape) return book;
  }
  if (books_.size() == kBooks) books_.erase(books_.begin());
  return books_.emplace_back(std::make_shared<PlanBook>(shape, rank, rules));
}

}  // namespace sharp
