#include <algorithm>
#include <set>

#include "runs.hpp"

namespace sharp::trace {
namespace {

// A forked process inherits its parent's rank, so the launcher's ranks are used only if all differ.
Rank take_from_launcher(Run& run) {
  std::set<Rank> seen;
  Rank size = 0;
  for (const Process& process : run) {
    if (process.header().launcher_size < 2 || !seen.insert(process.header().launcher_rank).second) {
      return 0;
    }
    size = std::max(size, process.header().launcher_size);
  }
  for (Process& process : run) {
    for (auto& [number, endpoint] : process.endpoints) {
      endpoint.rank = process.header().launcher_rank;
    }
  }
  return size;
}

// Returns the group's size. Its members are known by their digest, or by its identity where the
// records of the join are gone.
Rank take_from_largest_group(Run& run, std::set<Rank>& taken) {
  sharp_trace_group largest{};
  for (const Process& process : run) {
    for (const auto& [number, endpoint] : process.endpoints) {
      if (endpoint.largest && endpoint.largest->size > largest.size) largest = *endpoint.largest;
    }
  }
  for (Process& process : run) {
    for (auto& [number, endpoint] : process.endpoints) {
      if (const auto group = endpoint.groups.find(largest.group); group != endpoint.groups.end()) {
        endpoint.rank = group->second.rank;
      } else if (endpoint.largest && largest.members != 0 &&
                 endpoint.largest->members == largest.members) {
        endpoint.rank = endpoint.largest->rank;
      } else {
        continue;
      }
      taken.insert(endpoint.rank);
    }
  }
  return largest.size;
}

Rank first_rank_in(const Process& process) {
  Rank first = SHARP_TRACE_NO_RANK;
  for (const auto& [number, endpoint] : process.endpoints) first = std::min(first, endpoint.rank);
  return first;
}

}  // namespace

Rank assign_ranks(Run& run) {
  if (const Rank size = take_from_launcher(run); size > 0) return size;
  std::set<Rank> taken;
  Rank size = take_from_largest_group(run, taken);

  // If just one process never joined and just one rank is missing, that process is that rank.
  const auto unranked = std::ranges::count_if(run, [](const Process& process) {
    return first_rank_in(process) == SHARP_TRACE_NO_RANK && !process.endpoints.empty();
  });
  Rank vacancy = 0;
  while (taken.contains(vacancy)) ++vacancy;
  const bool fills_vacancy = unranked == 1 && taken.size() + 1 == size;

  for (Process& process : run) {
    if (process.endpoints.empty()) continue;
    Rank rank = first_rank_in(process);
    if (rank == SHARP_TRACE_NO_RANK) rank = fills_vacancy ? vacancy : size++;
    for (auto& [number, endpoint] : process.endpoints) {
      if (endpoint.rank == SHARP_TRACE_NO_RANK) endpoint.rank = rank;
    }
  }
  return size;
}

}  // namespace sharp::trace
