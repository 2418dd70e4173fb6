#include "runs.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace sharp::trace {
namespace {

// Disjoint sets of indices, each represented by its smallest.
class Partition {
 public:
  explicit Partition(std::size_t size) : parents_(size) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  std::size_t find(std::size_t index) {
    while (parents_[index] != index) index = parents_[index] = parents_[parents_[index]];
    return index;
  }

  void unite(std::size_t a, std::size_t b) {
    const auto [least, other] = std::minmax({find(a), find(b)});
    parents_[other] = least;
  }

 private:
  std::vector<std::size_t> parents_;
};

std::uint64_t start_of(const Process& process) {
  return process.header().started_wall;
}

void unite_by_group(const Run& all, Partition& runs) {
  std::map<std::uint64_t, std::size_t> first_member;
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const auto& [number, endpoint] : all[i].endpoints) {
      for (const auto& [identity, group] : endpoint.groups) {
        runs.unite(i, first_member.try_emplace(identity, i).first->second);
      }
    }
  }
}

void unite_by_lifetime(const Run& all, Partition& runs) {
  struct Survivor {
    std::size_t index;
    std::uint64_t until;
  };
  std::map<std::uint64_t, Survivor> longest_lived;  // By job.
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Process& process = all[i];
    const Survivor self{i, process.is_alive() ? UINT64_MAX : process.job_time(process.last_seen())};
    Survivor& survivor = longest_lived.try_emplace(process.header().job, self).first->second;
    if (survivor.until >= start_of(process)) runs.unite(i, survivor.index);
    if (self.until > survivor.until) survivor = self;
  }
}

// A process that was killed before it communicated has left no sign of how long it lived. It joins
// the run of the process that started nearest in time and did communicate.
void unite_by_start_time(const Run& all, Partition& runs) {
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i].has_communicated || all[i].header().exited != 0) continue;
    std::size_t nearest = i;
    std::uint64_t least_gap = 60'000'000'000;
    for (std::size_t j = 0; j < all.size(); ++j) {
      if (!all[j].has_communicated || all[j].header().job != all[i].header().job) continue;
      const auto [earlier, later] = std::minmax({start_of(all[i]), start_of(all[j])});
      if (runs.find(i) == runs.find(j)) least_gap = 0;
      if (later - earlier < least_gap) {
        least_gap = later - earlier;
        nearest = j;
      }
    }
    if (least_gap > 0) runs.unite(i, nearest);
  }
}

}  // namespace

std::vector<Run> split_into_runs(std::vector<Process> processes) {
  std::ranges::stable_sort(processes, {}, start_of);
  Partition partition(processes.size());
  unite_by_group(processes, partition);
  unite_by_lifetime(processes, partition);
  unite_by_start_time(processes, partition);

  std::vector<Run> runs(processes.size());
  for (std::size_t i = 0; i < processes.size(); ++i) {
    runs[partition.find(i)].push_back(std::move(processes[i]));
  }
  std::erase_if(runs, [](const Run& run) { return run.empty(); });
  return runs;
}

}  // namespace sharp::trace
