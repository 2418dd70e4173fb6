#include "engine/plan_book.hpp"

#include "plan/cost.hpp"

namespace sharp {

PlanBook::PlanBook(Shape shape, Rank rank, const Settings& settings)
    : shape_(std::move(shape)),
      rank_(rank),
      transfer_size_(shape_.transfer_size()),
      rules_(settings.algorithm_rules),
      is_reproducible_(settings.reproducible),
      is_plain_(rules_.empty() && !is_reproducible_),
      allreduces_(choose_by_cost(algorithms())) {
  if (is_reproducible_) {
    ordered_allreduces_ = choose_by_cost(reproducible_algorithms(Collective::allreduce));
  }
}

PlanBook::BySize PlanBook::choose_by_cost(std::span<const Algorithm> candidates) const {
  struct Best {
    const Algorithm* algorithm = nullptr;
    std::uint64_t time = 0;
  };
  std::array<Best, kSizeClasses> best;
  for (const Algorithm& algorithm : candidates) {
    if (algorithm.max_leaders > 0 && (shape_.hosts() == 1 || !shape_.has_shared_host())) continue;
    const Plan first = algorithm.plan(shape_, 0);
    const Rank senders = algorithm.network_users(shape_);
    for (std::size_t size = 0; size < kSizeClasses; ++size) {
      const std::uint64_t time = estimate_time(first, shape_, senders, std::size_t{1} << size);
      if (best[size].algorithm == nullptr || time < best[size].time) {
        best[size] = {&algorithm, time};
      }
    }
  }
  BySize chosen;
  std::ranges::transform(best, chosen.begin(),
                         [&](const Best& b) { return &entry_for(*b.algorithm, 0, false); });
  return chosen;
}

const Algorithm& PlanBook::choose(const Arguments& call) const {
  const std::size_t bytes = call.bytes();
  // With nothing to move, every collective is a barrier.
  const Collective collective = bytes == 0 && call.collective != Collective::allreduce
                                    ? Collective::barrier
                                    : call.collective;
  if (is_reproducible_ && reduces(collective) && info(call.type).floating) {
    return collective == Collective::allreduce ? *ordered_allreduces_[size_class(bytes)]->algorithm
                                               : reproducible_algorithms(collective).front();
  }
  for (const AlgorithmRule& rule : rules_) {
    if (!rule.covers(collective, bytes)) continue;
    if (const Algorithm* forced = find_algorithm(rule.algorithm->name, collective)) return *forced;
  }
  if (is_allreduce(collective)) return *allreduces_[size_class(bytes)]->algorithm;
  return *std::ranges::find_if(algorithms(collective), [&](const Algorithm& algorithm) {
    return algorithm.suits == nullptr || algorithm.suits(shape_, bytes);
  });
}

const PlanBook::Entry& PlanBook::entry_for(const Algorithm& algorithm, Rank root,
                                           bool in_place) const {
  const Key key{&algorithm, root, in_place};
  auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    entry = entries_.emplace(key, Entry{&algorithm, algorithm.plan(shape_, rank_, root, in_place)})
                .first;
  }
  return entry->second;
}

[[gnu::noinline]] const PlanBook::Entry& PlanBook::find_slowly(const Request& request) const {
  const bool swaps_in_place =
      request.collective == Collective::alltoall && request.input == request.output;
  return entry_for(choose(request), request.count > 0 ? request.root : 0, swaps_in_place);
}

std::shared_ptr<const PlanBook> PlanCache::find(const Shape& shape, Rank rank,
                                                const Settings& settings) {
  for (const std::shared_ptr<const PlanBook>& book : books_) {
    if (book->rank() == rank && book->shape() == shape) return book;
  }
  if (books_.size() == kBooks) books_.erase(books_.begin());
  return books_.emplace_back(std::make_shared<PlanBook>(shape, rank, settings));
}

}  // namespace sharp
