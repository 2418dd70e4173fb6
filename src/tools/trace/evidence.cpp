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
  gather(job, nullptr);
  if (!open.empty() && std::ranges::any_of(job.processes(), &Process::is_alive)) {
    std::this_thread::sleep_for(kWatch);
    job.look_again();
    const std::vector<Sighting> before = std::move(open);
    gather(job, &before);
  }
  for (const Process& process : job.processes()) {
    latest = std::max(latest, process.job_time(process.last_seen()));
  }
  if (troubles.empty()) return;

  job.for_each_record([&](const Record& record, const Origin& origin) {
    if (record.type != SHARP_TRACE_COLLECTIVE) return;
    const sharp_trace_collective& call = record.as.collective;
    const auto trouble = troubles.find(call.group);
    if (trouble != troubles.end() && trouble->second.sequence == call.sequence) {
      trouble->second.calls.try_emplace(call.rank, Sighting{record, origin});
    }
  });
}

void Evidence::gather(const Job& job, const std::vector<Sighting>* open_before) {
  std::set<decltype(identity_of({}, {}))> lasting;
  if (open_before != nullptr) {
    for (const auto& [record, origin] : *open_before) lasting.insert(identity_of(record, origin));
  }
  open.clear();
  troubles.clear();
  joins.clear();
  failures.clear();
  job.for_each_record([&](const Record& record, const Origin& origin) {
    const bool is_fleeting = is_open(record) && open_before != nullptr &&
                             origin.process->is_alive() &&
                             !lasting.contains(identity_of(record, origin));
    if (!is_fleeting) take({record, origin});
  });
}

void Evidence::take(const Sighting& sighting) {
  const Record& record = sighting.record;
  if (is_open(record) && is_work(record)) open.push_back(sighting);

  if (record.type == SHARP_TRACE_COLLECTIVE) {
    const sharp_trace_collective& call = record.as.collective;
    Sighting& last = latest_calls.try_emplace({call.group, call.rank}, sighting).first->second;
    if (call.sequence > last.record.as.collective.sequence) last = sighting;
    if (record.status == SHARP_UCS_OK) return;
    Trouble& trouble = troubles.try_emplace(call.group, Trouble{call.sequence}).first->second;
    trouble.sequence = std::min(trouble.sequence, call.sequence);
  } else if (record.type == SHARP_TRACE_JOIN) {
    Sighting& kept =
        joins[record.as.group.members].try_emplace(record.as.group.rank, sighting).first->second;
    const bool is_later = record.begin > kept.record.begin;
    if (is_open(kept.record) ? is_open(record) && !is_later : is_open(record) || is_later) {
      kept = sighting;
    }
  } else if ((record.type == SHARP_TRACE_CONNECTION || record.type == SHARP_TRACE_POINT_TO_POINT) &&
             has_failed(record) && failures.size() < kMostFailures) {
    failures.push_back(sighting);
  }
}

}  // namespace sharp::trace
