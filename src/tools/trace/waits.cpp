#include "waits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "mpi_call.hpp"

namespace sharp::trace {
namespace {

Wait::Peers share(std::set<Rank> ranks) {
  return std::make_shared<const std::set<Rank>>(std::move(ranks));
}

std::string name_of(const Observation& call) {
  return mpi_name(call.record, *call.origin.endpoint);
}

// MPI lets some ranks call the form for large counts, and others not.
std::string plain_name_of(const Observation& call) {
  std::string name = name_of(call);
  if (name.ends_with("_c")) name.resize(name.size() - 2);
  return name;
}

bool is_wait(const Observation& call) {
  return name_of(call).starts_with("MPI_Wait");
}

// Whether no member can finish it before all have entered.
bool synchronizes(std::string_view name) {
  constexpr std::array<std::string_view, 8> kNames{
      "MPI_Barrier",  "MPI_Allreduce", "MPI_Allgather",  "MPI_Alltoall",
      "MPI_Finalize", "MPI_Comm_dup",  "MPI_Comm_split", "MPI_Reduce_scatter_block"};
  return std::ranges::count(kNames, name) > 0;
}

bool synchronizes(const sharp_trace_collective& call) {
  constexpr std::array kSynchronizing{Collective::barrier,   Collective::allreduce,
                                      Collective::allgather, Collective::alltoall,
                                      Collective::alltoallv, Collective::reduce_scatter};
  return std::ranges::any_of(kSynchronizing,
                             [&](Collective kind) { return code(kind) == call.collective; });
}

std::string not_entered_by(const std::set<Rank>& absent) {
  if (absent.empty()) return {};
  return fmt::format(", which {} {} not entered", format_ranks(absent),
                     absent.size() == 1 ? "has" : "have");
}

// Like " from ", between the name of a call and its peers.
std::string preposition(const Observation& call) {
  const unsigned directions = call.record.as.mpi.flags & (SHARP_MPI_SENDS | SHARP_MPI_RECEIVES);
  const bool waits = is_wait(call);
  if (directions == SHARP_MPI_SENDS) return waits ? " to send to " : " to ";
  if (directions == SHARP_MPI_RECEIVES) return waits ? " to receive from " : " from ";
  return " with ";
}

}  // namespace

WaitGraph::WaitGraph(const Job& job, const Evidence& evidence) : job_(&job), evidence_(&evidence) {
  for (const auto& [key, call] : evidence.latest_mpi_collectives) {
    latest_[key.first->text(key.second)][key.first->rank] = &call;
  }
  std::map<Rank, std::vector<const Observation*>> open;
  for (const Observation& call : evidence.open) {
    const std::uint8_t type = call.record.type;
    if (call.origin.process->records_mpi() &&
        (type == SHARP_TRACE_MPI || type == SHARP_TRACE_COLLECTIVE)) {
      open[call.origin.endpoint->rank].push_back(&call);
    }
  }
  for (auto& [rank, calls] : open) add_rank(rank, std::move(calls));
}

const std::vector<Wait>& WaitGraph::waits_of(Rank rank) const {
  static const std::vector<Wait> none;
  const auto found = waits_.find(rank);
  return found == waits_.end() ? none : found->second;
}

void WaitGraph::add_rank(Rank rank, std::vector<const Observation*> calls) {
  std::ranges::stable_sort(calls, {}, [](const Observation* call) { return call->record.begin; });
  std::vector<const Observation*> blocking;
  std::vector<const Observation*> running;
  for (const Observation* call : calls) {
    const Record& record = call->record;
    const bool blocks = record.type == SHARP_TRACE_MPI || record.as.collective.no_wait == 0;
    (blocks ? blocking : running).push_back(call);
  }
  // With one thread, the earlier calls have called the latest through a callback.
  if (blocking.size() > 1 && !blocking.back()->origin.process->has_threads) {
    blocking = {blocking.back()};
  }

  for (const Observation* call : blocking) {
    const sharp_trace_mpi& mpi = call->record.as.mpi;
    std::vector<Wait>& waits = waits_[rank];
    if (call->record.type == SHARP_TRACE_COLLECTIVE) {
      waits.push_back(wait_in_provider(*call));
    } else if (mpi.sequence != 0) {
      waits.push_back(wait_in_collective(*call));
    } else if (mpi.kind == SHARP_MPI_COLLECTIVE && is_wait(*call) && !running.empty()) {
      waits.push_back(wait_for_requests(*call, running));
    } else {
      waits.push_back(wait_in_transfer(*call));
    }
  }
}

Wait WaitGraph::wait_in_provider(const Observation& call) {
  const sharp_trace_collective& own = call.record.as.collective;
  const auto [entry, is_new] = in_provider_.try_emplace({own.group, own.sequence});
  if (is_new) {
    std::set<Rank> absent;
    bool is_certain = true;
    for (Rank member = 0; member < own.size; ++member) {
      const auto latest = evidence_->latest_calls.find({own.group, member});
      const bool has_record = latest != evidence_->latest_calls.end();
      if (has_record && latest->second.record.as.collective.sequence >= own.sequence) continue;
      const Origin* origin = job_->find_member(own.group, member);
      if (origin != nullptr) absent.insert(origin->endpoint->rank);
      entry->second.has_other_peers |= origin == nullptr;
      is_certain &= has_record || origin == nullptr || origin->process->header().dropped == 0;
    }
    entry->second.needs_all = is_certain;
    entry->second.peers = share(std::move(absent));
  }
  Wait wait = entry->second;
  wait.call = &call;
  wait.needs_all &= synchronizes(own);
  wait.text = fmt::format("collective {} of {} ({}){}", own.sequence, group_name(own.group),
                          describe_call(own), not_entered_by(*wait.peers));
  return wait;
}

// The record of a wait does not say which of the provider's collectives it is for. A group runs
// them in order, though, so it needs the oldest of one of the groups.
Wait WaitGraph::wait_for_requests(const Observation& call,
                                  const std::vector<const Observation*>& running) {
  std::map<std::uint64_t, Wait> oldest;
  for (const Observation* each : running) {
    const std::uint64_t group = each->record.as.collective.group;
    if (!oldest.contains(group)) oldest.emplace(group, wait_in_provider(*each));
  }
  Wait wait = oldest.begin()->second;
  if (oldest.size() > 1) {
    std::set<Rank> absent;
    for (const auto& [group, each] : oldest) {
      absent.insert(each.peers->begin(), each.peers->end());
      wait.has_other_peers |= each.has_other_peers || each.peers->empty();
    }
    wait.text = fmt::format("collectives of {} groups{}", oldest.size(), not_entered_by(absent));
    wait.peers = share(std::move(absent));
    wait.needs_all = false;
  }
  wait.call = &call;
  wait.text = fmt::format("{} for {}", name_of(call), wait.text);
  return wait;
}

Wait WaitGraph::wait_in_collective(const Observation& call) {
  const sharp_trace_mpi& own = call.record.as.mpi;
  const Attendance& all = attendance(call.origin.endpoint->text(own.peers), own.sequence);
  if (all.members->empty()) return wait_in_transfer(call);

  const std::string name = plain_name_of(call);
  std::set<Rank> peers = all.absent;
  std::string text =
      fmt::format("{}{} of {}{}", name_of(call), is_wait(call) ? " for a collective" : "",
                  format_ranks(*all.members), not_entered_by(all.absent));
  for (const auto& [other, ranks] : all.inside) {
    if (other == name || is_wait(call)) continue;
    peers.insert(ranks.begin(), ranks.end());
    text += fmt::format(", while {} called {} in its place", format_ranks(ranks), other);
  }
  if (peers.empty()) {
    text += ", which all have entered; the trace does not show if on the same communicator";
  }
  return {&call, text, share(std::move(peers)), all.is_certain && synchronizes(name)};
}

const WaitGraph::Attendance& WaitGraph::attendance(const std::string& members,
                                                   std::uint64_t sequence) {
  const auto [entry, is_new] = attendances_.try_emplace({members, sequence});
  Attendance& all = entry->second;
  if (!is_new) return all;
  all.members = listed(members);
  const std::map<Rank, const Observation*>& latest = latest_[members];
  for (const Rank rank : *all.members) {
    const auto found = latest.find(rank);
    if (found == latest.end()) {
      const Origin* origin = job_->find_rank(rank);
      all.is_certain &= origin == nullptr || origin->process->header().dropped == 0;
      all.absent.insert(rank);
    } else if (const Record& record = found->second->record; record.as.mpi.sequence < sequence) {
      all.absent.insert(rank);
    } else if (record.as.mpi.sequence == sequence && is_open(record) && !is_wait(*found->second)) {
      all.inside[plain_name_of(*found->second)].insert(rank);
    }
  }
  return all;
}

Wait WaitGraph::wait_in_transfer(const Observation& call) {
  const sharp_trace_mpi& own = call.record.as.mpi;
  Wait wait{
      &call, name_of(call),
      own.peer < job_->size() ? share({own.peer}) : listed(call.origin.endpoint->text(own.peers))};
  wait.has_other_peers = (own.flags & SHARP_MPI_UNKNOWN_PEERS) != 0;
  if (wait.peers->empty()) {
    wait.text += ", whose peers the trace does not know";
    return wait;
  }
  wait.text += preposition(call);
  if ((own.flags & SHARP_MPI_ANY_SOURCE) != 0) wait.text += "any source among ";
  wait.text += format_ranks(*wait.peers);
  if (own.tag >= 0) wait.text += fmt::format(" with tag {}", own.tag);
  if (wait.has_other_peers) wait.text += ", and peers that the trace does not know";
  return wait;
}

Wait::Peers WaitGraph::listed(const std::string& list) {
  Wait::Peers& ranks = lists_[list];
  if (!ranks) ranks = share(parse_ranks(list, job_->size()));
  return ranks;
}

// A long message keeps both of its ends waiting, so it counts as moving until even a slow network
// would have carried it.
bool WaitGraph::may_be_moving_data(const Wait& wait, Rank peer) const {
  constexpr std::uint64_t kSlowestByte = 100;  // Nanoseconds.
  if (wait.call->record.type != SHARP_TRACE_MPI) return false;
  const sharp_trace_mpi& own = wait.call->record.as.mpi;
  return std::ranges::any_of(waits_of(peer), [&](const Wait& other) {
    const Record& record = other.call->record;
    // The provider's records do not show what requests the process has.
    const unsigned flags = record.type == SHARP_TRACE_MPI ? record.as.mpi.flags : ~0U;
    const std::uint64_t carried =
        std::min(evidence_->time_in(*wait.call), evidence_->time_in(*other.call)) / kSlowestByte;
    return (own.bytes > carried &&
            (flags & (SHARP_MPI_RECEIVES | SHARP_MPI_POSTED_RECEIVES)) != 0) ||
           (own.capacity > carried && (flags & (SHARP_MPI_SENDS | SHARP_MPI_POSTED_SENDS)) != 0);
  });
}

bool WaitGraph::may_end(Rank rank, const Wait& wait, const std::set<Rank>& stuck) const {
  const auto blocks = [&](Rank peer) {
    return stuck.contains(peer) && (peer == rank || !may_be_moving_data(wait, peer));
  };
  if (wait.needs_all) return std::ranges::none_of(*wait.peers, blocks);
  return wait.has_other_peers || wait.peers->empty() || !std::ranges::all_of(*wait.peers, blocks);
}

// Only a rank that waits for nobody else blocks itself.
Rank WaitGraph::blocker_of(Rank rank, const std::set<Rank>& stuck) const {
  for (const Rank peer : *waits_of(rank).back().peers) {
    if (peer != rank && stuck.contains(peer)) return peer;
  }
  return rank;
}

// It supposes that all blocked ranks are stuck, and strikes out those that the rest could release.
std::vector<std::vector<Rank>> WaitGraph::deadlocks() const {
  std::set<Rank> stuck;
  for (const auto& [rank, waits] : waits_) {
    const auto has_lasted = [&](const Wait& wait) { return evidence_->has_lasted(*wait.call); };
    if (evidence_->state_of(*waits.front().call->origin.process) == ProcessState::quiet &&
        std::ranges::all_of(waits, has_lasted)) {
      stuck.insert(rank);
    }
  }
  const auto may_go_on = [&](Rank rank) {
    return std::ranges::any_of(waits_of(rank),
                               [&](const Wait& wait) { return may_end(rank, wait, stuck); });
  };
  while (std::erase_if(stuck, may_go_on) > 0) {
  }

  std::vector<std::vector<Rank>> cycles;
  std::set<Rank> visited;
  for (Rank rank : stuck) {
    std::vector<Rank> path;
    for (; visited.insert(rank).second; rank = blocker_of(rank, stuck)) path.push_back(rank);
    const auto start = std::ranges::find(path, rank);
    if (start != path.end()) cycles.emplace_back(start, path.end());
  }
  return cycles;
}

}  // namespace sharp::trace
