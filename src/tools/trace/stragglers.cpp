#include "stragglers.hpp"

#include <algorithm>
#include <limits>

namespace sharp::trace {
namespace {

// This exceeds the number of records by which the merged files can be out of order.
constexpr std::size_t kMostPending = 1 << 17;

}  // namespace

void Stragglers::add(const Record& collective, const Origin& origin) {
  const Key key{collective.as.collective.group, collective.as.collective.sequence};
  const auto group = job_->groups().find(key.first);
  if (group == job_->groups().end() || group->second.members.size() < 2) return;

  const std::uint64_t time = origin.process->job_time(collective.begin);
  const auto [entry, is_first] = pending_.try_emplace(key, Arrivals{time});
  Arrivals& arrivals = entry->second;
  const auto begin = static_cast<double>(static_cast<std::int64_t>(time - arrivals.origin));
  double end = is_open(collective) ? std::numeric_limits<double>::infinity()
                                   : begin + static_cast<double>(duration(collective));
  arrivals.sum_of_begins += begin;
  if (is_first || begin > arrivals.last_begin) {
    arrivals.last_begin = begin;
    arrivals.last = origin.endpoint->rank;
    std::swap(arrivals.end_of_last, end);
  }
  arrivals.end_of_others =
      is_first ? std::numeric_limits<double>::lowest() : std::max(arrivals.end_of_others, end);

  if (++arrivals.calls == group->second.members.size()) {
    assign_blame(arrivals);
    pending_.erase(entry);
  } else if (is_first) {
    ages_.push_back(key);
    if (ages_.size() > kMostPending) {
      pending_.erase(ages_.front());
      ages_.pop_front();
    }
  }
}

// Nobody waited if all the others had finished before the last rank called, as can happen when that
// is a leaf of a broadcast.
void Stragglers::assign_blame(const Arrivals& arrivals) {
  if (arrivals.end_of_others < arrivals.last_begin) return;
  const double others =
      (arrivals.sum_of_begins - arrivals.last_begin) / static_cast<double>(arrivals.calls - 1);
  Blame& blame = blame_[arrivals.last];
  ++blame.times_last;
  blame.kept_waiting +=
      static_cast<std::uint64_t>(std::clamp(arrivals.last_begin - others, 0.0, 1e18));
}

}  // namespace sharp::trace
