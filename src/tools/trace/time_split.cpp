#include "time_split.hpp"

#include <algorithm>

namespace sharp::trace {

Times& Times::operator+=(const Times& other) {
  computation += other.computation;
  collectives += other.collectives;
  other_mpi += other.other_mpi;
  return *this;
}

Activity activity_of(const Record& record, const Process& process) {
  switch (record.type) {
    case SHARP_TRACE_JOIN: return Activity::other_mpi;
    case SHARP_TRACE_MPI:
      return record.as.mpi.kind == SHARP_MPI_COLLECTIVE ? Activity::collective
                                                        : Activity::other_mpi;
    case SHARP_TRACE_COLLECTIVE:
      // An MPI program computes during a non-blocking collective, and its wait has a record.
      return record.as.collective.no_wait != 0 && process.records_mpi() ? Activity::none
                                                                        : Activity::collective;
    default: return Activity::none;
  }
}

void TimeSplit::Coverage::add(std::uint64_t begin, std::uint64_t end) {
  constexpr std::size_t kMostPeriods = 256;
  begin = std::max(begin, horizon_);
  if (begin >= end) return;
  auto next = periods_.upper_bound(begin);
  if (next != periods_.begin() && std::prev(next)->second >= begin) --next;
  for (; next != periods_.end() && next->first <= end; next = periods_.erase(next)) {
    begin = std::min(begin, next->first);
    end = std::max(end, next->second);
    length_ -= next->second - next->first;
  }
  periods_.emplace_hint(next, begin, end);
  length_ += end - begin;
  if (periods_.size() > kMostPeriods) {
    horizon_ = periods_.extract(periods_.begin()).mapped();
  }
}

// A rank of an MPI program has its row even if it has only computed.
TimeSplit::TimeSplit(const Job& job) {
  for (const Process& process : job.processes()) {
    if (!process.records_mpi() || process.endpoints.empty()) continue;
    busy_.try_emplace({process.endpoints.begin()->second.rank, &process});
  }
}

void TimeSplit::add(const Record& record, const Origin& origin) {
  const Activity activity = activity_of(record, *origin.process);
  if (activity == Activity::none) return;
  const Period observed = origin.process->observed_period();
  const std::uint64_t begin = std::max(record.begin, observed.begin);
  const std::uint64_t end = is_open(record) ? observed.end : std::min(record.end, observed.end);
  if (begin >= end) return;
  Busy& busy = busy_[{origin.endpoint->rank, origin.process}];
  busy.in_any.add(begin, end);
  if (activity == Activity::collective) busy.in_collectives.add(begin, end);
}

std::map<Rank, Times> TimeSplit::by_rank() const {
  std::map<Rank, Times> times;
  for (const auto& [key, busy] : busy_) {
    const std::uint64_t collectives = busy.in_collectives.length();
    const std::uint64_t any = std::max(busy.in_any.length(), collectives);
    times[key.first] +=
        Times{key.second->observed_period().length() - any, collectives, any - collectives};
  }
  return times;
}

}  // namespace sharp::trace
