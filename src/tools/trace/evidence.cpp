#include "evidence.hpp"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>
#include <tuple>

namespace sharp::trace {
namespace {

using Nanoseconds = std::chrono::duration<std::uint64_t, std::nano>;

constexpr std::chrono::milliseconds kWatch{250};
// A process that misses its beats for this long is not merely short of a core.
constexpr std::chrono::milliseconds kLongestPause{20 * SHARP_TRACE_BEAT_MS};
constexpr std::size_t kMostFailures = 8;

bool is_work(const Record& record) {
  return record.type == SHARP_TRACE_JOIN || record.type >= SHARP_TRACE_COLLECTIVE;
}

bool has_failed(const Record& record) {
  return record.status < SHARP_UCS_ERR_NO_MESSAGE && record.status != SHARP_UCS_ERR_CANCELED;
}

auto identity_of(const Record& record, const Origin& origin) {
  return std::tuple(origin.endpoint, record.type, record.begin);
}

}  // namespace

Evidence::Evidence(Job& job) {
  job.for_each_record([&](const Record& record, const Origin& origin) { take({record, origin}); });
  job.for_each_aggregator_record(
      [&](const Record& record, const Origin& origin) { take_from_aggregator({record, origin}); });
  const auto may_change = [](const Observation& each) {
    return is_open(each.record) && each.origin.process->is_alive();
  };
  if (std::ranges::any_of(job.processes(), &Process::is_alive) ||
      std::ranges::any_of(at_aggregators, may_change)) {
    watch(job);
  }
  for (const Process& process : job.processes()) {
    latest = std::max(latest, process.job_time(process.last_alive()));
    is_any_alive_ |= process.is_alive();
  }
  if (unfinished.empty()) return;

  job.for_each_record([&](const Record& record, const Origin& origin) {
    if (record.type != SHARP_TRACE_COLLECTIVE) return;
    const sharp_trace_collective& call = record.as.collective;
    const auto stuck = unfinished.find(call.group);
    if (stuck != unfinished.end() && stuck->second.sequence == call.sequence) {
      stuck->second.calls.try_emplace(call.rank, Observation{record, origin});
    }
  });
}

void Evidence::watch(Job& job) {
  std::map<const Process*, std::uint64_t> beats;
  for (const Process& process : job.processes()) {
    if (process.records_mpi() && !process.has_left()) beats[&process] = process.header().last_beat;
  }
  const auto pause = [&](std::chrono::milliseconds time) {
    std::this_thread::sleep_for(time);
    job.refresh();
    std::erase_if(beats, [](const auto& entry) {
      return !entry.first->is_alive() || entry.first->header().last_beat != entry.second;
    });
  };
  pause(kWatch);
  if (!beats.empty()) pause(kLongestPause - kWatch);
  for (const auto& [process, beat] : beats) stopped_.insert(process);

  std::map<const Process*, std::uint64_t> before = last_work_;
  look_again(job);
  for (const auto& [process, time] : last_work_) {
    if (time > before[process]) active_.insert(process);
  }
}

void Evidence::look_again(const Job& job) {
  std::set<decltype(identity_of({}, {}))> lasting;
  for (const auto& [record, origin] : open) lasting.insert(identity_of(record, origin));
  for (const auto& [record, origin] : at_aggregators) lasting.insert(identity_of(record, origin));
  open.clear();
  at_aggregators.clear();
  unfinished.clear();
  joins.clear();
  failures.clear();
  latest_mpi_collectives.clear();
  const auto is_transient = [&](const Record& record, const Origin& origin) {
    return is_open(record) && origin.process->is_alive() &&
           !lasting.contains(identity_of(record, origin));
  };
  job.for_each_record([&](const Record& record, const Origin& origin) {
    take({record, origin}, is_transient(record, origin));
  });
  // A host that has only just entered a session must not seem to be missing from it.
  std::set<std::uint64_t> new_sessions;
  job.for_each_aggregator_record([&](const Record& record, const Origin& origin) {
    if (!is_transient(record, origin)) return take_from_aggregator({record, origin});
    if (record.type == SHARP_TRACE_SESSION) new_sessions.insert(record.as.session.session);
  });
  std::erase_if(at_aggregators, [&](const Observation& each) {
    return each.record.type == SHARP_TRACE_SESSION &&
           new_sessions.contains(each.record.as.session.session);
  });
}

void Evidence::take_from_aggregator(const Observation& observation) {
  const Record& record = observation.record;
  const bool matters = record.type == SHARP_TRACE_SESSION
                           ? is_open(record) || has_failed(record)
                           : is_open(record) && is_operand(record, observation.origin);
  if (matters) at_aggregators.push_back(observation);
}

void Evidence::note_progress(const Observation& observation) {
  const Record& record = observation.record;
  std::uint64_t& last_work = last_work_[observation.origin.process];
  last_work = std::max({last_work, record.begin, is_open(record) ? 0 : record.end});
  if (record.type == SHARP_TRACE_COLLECTIVE) {
    const sharp_trace_collective& call = record.as.collective;
    Observation& last =
        latest_calls.try_emplace({call.group, call.rank}, observation).first->second;
    if (call.sequence > last.record.as.collective.sequence) last = observation;
  } else if (record.type == SHARP_TRACE_MPI && record.as.mpi.sequence != 0) {
    const std::pair key(observation.origin.endpoint, record.as.mpi.peers);
    Observation& last = latest_mpi_collectives.try_emplace(key, observation).first->second;
    if (record.as.mpi.sequence > last.record.as.mpi.sequence) last = observation;
  }
}

void Evidence::take(const Observation& observation, bool is_transient) {
  const Record& record = observation.record;
  if (is_work(record)) note_progress(observation);
  if (is_transient) return;
  if (is_open(record) && is_work(record)) open.push_back(observation);

  if (record.type == SHARP_TRACE_COLLECTIVE) {
    const sharp_trace_collective& call = record.as.collective;
    if (record.status == SHARP_UCS_OK) return;
    Unfinished& stuck = unfinished.try_emplace(call.group, Unfinished{call.sequence}).first->second;
    stuck.sequence = std::min(stuck.sequence, call.sequence);
  } else if (record.type == SHARP_TRACE_JOIN) {
    Observation& kept =
        joins[record.as.group.members].try_emplace(record.as.group.rank, observation).first->second;
    const bool is_later = record.begin > kept.record.begin;
    if (is_open(kept.record) ? is_open(record) && !is_later : is_open(record) || is_later) {
      kept = observation;
    }
  } else if (record.type == SHARP_TRACE_FRAGMENT && has_failed(record)) {
    failed_fragments[{aggregator_of(record, observation.origin), record.status}].insert(
        observation.origin.endpoint->rank);
  } else if ((record.type == SHARP_TRACE_CONNECTION || record.type == SHARP_TRACE_POINT_TO_POINT ||
              record.type == SHARP_TRACE_MPI) &&
             has_failed(record) && failures.size() < kMostFailures) {
    failures.push_back(observation);
  }
}

ProcessState Evidence::state_of(const Process& process) const {
  if (process.is_alive()) {
    if (stopped_.contains(&process) && !process.has_left()) return ProcessState::stopped;
    return active_.contains(&process) ? ProcessState::active : ProcessState::quiet;
  }
  if (process.has_left()) return ProcessState::left;
  const bool was_killed_with_job =
      process.records_mpi() && !is_any_alive_ && Nanoseconds(absence_of(process)) < kLongestPause;
  return was_killed_with_job ? ProcessState::quiet : ProcessState::died;
}

std::uint64_t Evidence::time_since_work(const Process& process) const {
  const auto work = last_work_.find(&process);
  const std::uint64_t time = work != last_work_.end() ? work->second : process.header().started;
  return latest - std::min(latest, process.job_time(time));
}

std::uint64_t Evidence::silence_of(const Process& process) const {
  return std::min(latest - process.job_time(process.last_seen()), time_since_work(process));
}

std::uint64_t Evidence::absence_of(const Process& process) const {
  return latest - process.job_time(process.last_alive());
}

std::uint64_t Evidence::time_in(const Observation& call) const {
  const Process& process = *call.origin.process;
  const bool is_still_in = is_open(call.record) && process.is_alive();
  return process.time_spent_in(call.record) + (is_still_in ? absence_of(process) : 0);
}

bool Evidence::has_lasted(const Observation& call) const {
  return call.origin.process->is_alive() || Nanoseconds(time_in(call)) >= kWatch;
}

}  // namespace sharp::trace
