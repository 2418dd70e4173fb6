#include "mpi/job_ranks.hpp"

#include <sharp/trace.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace sharp::mpi {

std::string list_ranks(std::vector<std::uint32_t> ranks) {
  std::erase(ranks, SHARP_TRACE_NO_RANK);
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());

  std::string list;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (first > 0) list += ',';
    list += std::to_string(ranks[first]);
    if (first + 2 >= ranks.size()) continue;
    const std::uint32_t stride = ranks[first + 1] - ranks[first];
    if (ranks[first + 2] - ranks[first + 1] != stride) continue;
    while (last + 1 < ranks.size() && ranks[last + 1] - ranks[last] == stride) ++last;
    list.append(1, '-').append(std::to_string(ranks[last]));
    if (stride > 1) list.append(1, '/').append(std::to_string(stride));
  }
  return list;
}

JobMembers::JobMembers(std::vector<std::uint32_t> in_job)
    : ranks(std::move(in_job)),
      has_stranger(std::ranges::count(ranks, SHARP_TRACE_NO_RANK) > 0),
      list(list_ranks(ranks)) {}

void JobRanks::start() {
  check(library().Comm_group(library().world, &world_group_));
  world_ = translate(world_group_);
}

void JobRanks::stop() {
  if (!std::exchange(world_, nullptr)) return;
  forget_groups();
  library().Group_free(&world_group_);
}

JobRanks::Members JobRanks::peers(MPI_Comm comm) {
  if (!can_ask(comm)) return nullptr;
  if (comm == library().world) return world_;
  return find(comm, is_intercommunicator(comm) ? Comm_remote_group : library().Comm_group);
}

JobRanks::Members JobRanks::participants(MPI_Comm comm) {
  Members named = peers(comm);
  if (!named || named == world_ || !is_intercommunicator(comm)) return named;
  std::vector<std::uint32_t> both = find(comm, library().Comm_group)->ranks;
  both.insert(both.end(), named->ranks.begin(), named->ranks.end());
  return std::make_shared<JobMembers>(std::move(both));
}

bool JobRanks::is_intercommunicator(MPI_Comm comm) {
  int is_inter = 0;
  check(library().Comm_test_inter(comm, &is_inter));
  return is_inter != 0;
}

// The lock is never held while MPI is called, since MPI may hold its own when it calls back.
JobRanks::Members JobRanks::find(MPI_Comm comm, GetGroup get_group) {
  constexpr std::size_t kMostGroups = 256;
  MPI_Group group{};
  check(get_group(comm, &group));

  std::unique_lock lock(mutex_);
  const auto known = groups_.find(group);
  Members members = known != groups_.end() ? known->second : nullptr;
  const bool is_full = groups_.size() >= kMostGroups;
  lock.unlock();
  if (!members) {
    if (is_full) forget_groups();
    members = translate(group);
    const std::scoped_lock again(mutex_);
    if (groups_.try_emplace(group, members).second) return members;
  }
  library().Group_free(&group);
  return members;
}

JobRanks::Members JobRanks::translate(MPI_Group group) const {
  int size = 0;
  check(library().Group_size(group, &size));
  std::vector<int> own(static_cast<std::size_t>(size));
  std::iota(own.begin(), own.end(), 0);
  std::vector<int> in_world = own;
  if (group != world_group_) {
    check(library().Group_translate_ranks(group, size, own.data(), world_group_, in_world.data()));
  }
  std::vector<std::uint32_t> ranks(own.size());
  std::ranges::transform(in_world, ranks.begin(), [](int rank) {
    return rank == MPI_UNDEFINED ? SHARP_TRACE_NO_RANK : static_cast<std::uint32_t>(rank);
  });
  return std::make_shared<JobMembers>(std::move(ranks));
}

void JobRanks::forget_groups() {
  std::unique_lock lock(mutex_);
  const auto held = std::exchange(groups_, {});
  lock.unlock();
  for (const auto& entry : held) {
    MPI_Group group = entry.first;
    library().Group_free(&group);
  }
}

}  // namespace sharp::mpi
