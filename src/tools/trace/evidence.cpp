#include "evidence.hpp"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>
#include <tuple>

namespace sharp::trace {
namespace {

constexpr std::chrono::milliseconds kWatch{250};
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
  if (!open.empty() && std::ranges::any_of(job.processes(), &Process::is_alive)) {
    std::this_thread::sleep_for(kWatch);
    job.refresh();
    look_again(job);
  }
  for (const Process& process : job.processes()) {
    latest = std::max(latest, process.job_time(process.last_seen()));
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

void Evidence::look_again(const Job& job) {
  std::set<decltype(identity_of({}, {}))> lasting;
  for (const auto& [record, origin] : open) lasting.insert(identity_of(record, origin));
  open.clear();
  unfinished.clear();
  joins.clear();
  failures.clear();
  job.for_each_record([&](const Record& record, const Origin& origin) {
    const bool is_transient = is_open(record) && origin.process->is_alive() &&
                              !lasting.contains(identity_of(record, origin));
    if (!is_transient) take({record, origin});
  });
}

void Evidence::take(const Observation& observation) {
  const Record& record = observation.record;
  if (is_open(record) && is_work(record)) open.push_back(observation);

  if (record.type == SHARP_TRACE_COLLECTIVE) {
    const sharp_trace_collective& call = record.as.collective;
    Observation& last =
        latest_calls.try_emplace({call.group, call.rank}, observation).first->second;
    if (call.sequence > last.record.as.collective.sequence) last = observation;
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
  } else if ((record.type == SHARP_TRACE_CONNECTION || record.type == SHARP_TRACE_POINT_TO_POINT) &&
             has_failed(record) && failures.size() < kMostFailures) {
    failures.push_back(observation);
  }
}

}  // namespace sharp::trace
