#include "job.hpp"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>
#include <queue>
#include <stdexcept>

#include "mpi_call.hpp"

namespace sharp::trace {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> list_files(const fs::path& path) {
  std::error_code failure;
  if (fs::is_regular_file(path, failure)) return {path};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, failure)) {
    if (entry.path().extension() == SHARP_TRACE_SUFFIX) files.push_back(entry.path());
  }
  if (failure) {
    throw std::runtime_error(fmt::format("cannot read {}: {}", path.string(), failure.message()));
  }
  if (files.empty()) {
    throw std::runtime_error(fmt::format("{0} holds no *" SHARP_TRACE_SUFFIX
                                         " file; run the job with FI_SHARP_TRACE={0}",
                                         path.string()));
  }
  std::ranges::sort(files);
  return files;
}

std::string describe_runs(const std::vector<Run>& runs) {
  constexpr std::size_t kMostListed = 8;
  std::string text = fmt::format("the folder holds {}", counted(runs.size(), "run"));
  for (std::size_t i = runs.size() - std::min(runs.size(), kMostListed); i < runs.size(); ++i) {
    const Process& first = runs[i].front();
    const auto seconds = static_cast<std::time_t>(first.header().started_wall / 1'000'000'000);
    text += fmt::format("; run {} is {} at {:%F %T}, {}", i + 1, first.program,
                        fmt::localtime(seconds), counted(runs[i].size(), "file"));
  }
  return text;
}

// A place in one file.
struct Cursor {
  // Reads on to the next chunk that has records.
  bool advance(std::size_t most) {
    Source::Skipped reported_already;
    do {
      if (!process->source.read(position, most, chunk, reported_already)) return false;
    } while (chunk.empty());
    // The middle record dates the chunk. Those at its ends are more often long-lived ones, which
    // the ring buffer has kept from earlier.
    time = process->job_time(chunk[chunk.size() / 2].begin);
    return true;
  }

  const Process* process;
  std::uint64_t position = 0;
  std::vector<Record> chunk{};
  std::uint64_t time = 0;
};

void merge_records(const Run& processes, const Job::Visit& visit) {
  if (processes.empty()) return;
  constexpr std::size_t kRecordsHeld = 1 << 17;
  const std::size_t chunk = std::clamp<std::size_t>(kRecordsHeld / processes.size(), 64, 2048);
  const auto is_later = [](const Cursor* a, const Cursor* b) { return a->time > b->time; };
  std::priority_queue<Cursor*, std::vector<Cursor*>, decltype(is_later)> queue;
  std::vector<Cursor> cursors;
  cursors.reserve(processes.size());
  for (const Process& process : processes) {
    if (cursors.emplace_back(Cursor{&process}).advance(chunk)) queue.push(&cursors.back());
  }

  while (!queue.empty()) {
    Cursor& cursor = *queue.top();
    queue.pop();
    for (const Record& record : cursor.chunk) {
      // An endpoint that has opened since the first reading has no rank, and is skipped.
      const auto endpoint = cursor.process->endpoints.find(record.endpoint);
      if (endpoint != cursor.process->endpoints.end()) {
        visit(record, {cursor.process, &endpoint->second});
      }
    }
    if (cursor.advance(chunk)) queue.push(&cursor);
  }
}

}  // namespace

Job::Job(const fs::path& path, std::size_t run) {
  Run ranks;
  Run aggregators;
  for (Process& process : read_files(path)) {
    (process.is_aggregator ? aggregators : ranks).push_back(std::move(process));
  }
  if (!ranks.empty()) choose(split_into_runs(std::move(ranks)), run);
  index();
  add_aggregators(std::move(aggregators));
  for (const Process& process : processes_) note_damage(process);
  note_gaps();
}

void Job::choose(std::vector<Run> runs, std::size_t run) {
  if (run == kAllRuns) {
    for (Run& each : runs) add(std::move(each));
  } else {
    if (run > runs.size()) {
      throw std::runtime_error(fmt::format("there is no run {}: {}", run, describe_runs(runs)));
    }
    if (run == kLatestRun && runs.size() > 1) {
      notes_.push_back(describe_runs(runs) +
                       ". This is the latest; choose with --run N or --run all");
    }
    add(std::move(run == kLatestRun ? runs.back() : runs[run - 1]));
  }
}

std::vector<Process> Job::read_files(const fs::path& path) {
  std::vector<Process> processes;
  for (const fs::path& file : list_files(path)) {
    try {
      processes.emplace_back(file);
    } catch (const std::runtime_error& error) {
      notes_.push_back(
          fmt::format("{} is left out: {}", one_line(file.filename().string()), error.what()));
    }
  }
  if (processes.empty()) {
    throw std::runtime_error(
        fmt::format("no trace in {} can be read. {}", path.string(), notes_.front()));
  }
  return processes;
}

void Job::add(Run run) {
  size_ = std::max(size_, assign_ranks(run));
  const Alignment alignment = align_clocks(run);
  alignment_ = {std::max(alignment_.clocks, alignment.clocks),
                alignment_.unaligned + alignment.unaligned,
                std::max(alignment_.error, alignment.error)};
  std::ranges::move(run, std::back_inserter(processes_));
}

void Job::index() {
  for (const Process& process : processes_) {
    for (const auto& [number, endpoint] : process.endpoints) {
      const Origin origin{&process, &endpoint};
      ranks_.try_emplace(endpoint.rank, origin);
      if (endpoint.name != 0) names_[endpoint.name] = endpoint.rank;
      for (const auto& [identity, membership] : endpoint.groups) {
        Group& group = groups_[identity];
        group.size = std::max(group.size, membership.size);
        group.members.try_emplace(membership.rank, origin);
      }
      for (const auto& [identity, text] : endpoint.member_lists) {
        if (Group& group = groups_[identity]; group.job_ranks.empty()) {
          group.job_ranks = parse_members(endpoint.text(text), group.size);
        }
      }
    }
  }
}

void Job::add_aggregators(Run all) {
  std::map<std::uint64_t, const std::string*> addresses;  // By session.
  for (const Process& process : processes_) {
    for (const auto& [number, endpoint] : process.endpoints) {
      for (const auto& [session, text] : endpoint.aggregators) {
        addresses.try_emplace(session, &endpoint.text(text));
      }
    }
  }
  const std::size_t unused = std::erase_if(all, [&](const Process& process) {
    return !processes_.empty() &&
           std::ranges::none_of(process.served_groups,
                                [&](std::uint64_t group) { return has_group(group); });
  });
  if (unused > 0) {
    notes_.push_back(fmt::format("{} recorded no session with this run, and {} left out",
                                 counted(unused, "aggregator"), unused == 1 ? "is" : "are"));
  }
  aggregators_ = std::move(all);
  for (Process& process : aggregators_) {
    const auto known = std::ranges::find_if(
        process.sessions, [&](std::uint64_t session) { return addresses.contains(session); });
    if (known != process.sessions.end()) process.address = one_line(*addresses[*known]);
    align_aggregator(process, processes_);
    note_damage(process);
    if (process.header().dropped > 0) {
      notes_.push_back(fmt::format("the aggregator at {} has dropped its oldest {}",
                                   process.address, counted(process.header().dropped, "record")));
    }
  }
}

void Job::note_damage(const Process& process) {
  const auto note = [&](std::uint64_t records, std::string_view state, std::string_view result) {
    if (records == 0) return;
    notes_.push_back(fmt::format("{} {}: {} {}", process.source.name(), state,
                                 counted(records, "record"), result));
  };
  note(process.source.missing(), "is truncated", "cut off, written or not");
  note(process.skipped.corrupt, "is corrupt in places", "left out");
  note(process.skipped.unknown, "is from a newer release", "of unknown types left out");
}

void Job::note_gaps() {
  std::set<Rank> missing;
  for (Rank rank = 0; rank < size_; ++rank) {
    if (!ranks_.contains(rank)) missing.insert(missing.end(), rank);
  }
  if (!missing.empty()) {
    notes_.push_back(
        fmt::format("the trace of {} is missing, of {}; if hosts do not share the "
                    "folder, gather their files in one",
                    format_ranks(missing), counted(size_, "rank")));
  }
  if (dropped() > 0) {
    notes_.push_back(fmt::format("{} dropped, the oldest first; FI_SHARP_TRACE_SIZE makes room",
                                 counted(dropped(), "record")));
  }
  if (alignment_.unaligned > 0) {
    notes_.push_back(
        fmt::format("no join has aligned {} of {}; their times go by their hosts' calendars",
                    alignment_.unaligned, counted(alignment_.clocks, "clock")));
  }
}

std::uint64_t Job::dropped() const {
  std::uint64_t sum = 0;
  for (const Process& process : processes_) sum += process.header().dropped;
  return sum;
}

std::uint64_t Job::started() const {
  std::uint64_t earliest = UINT64_MAX;
  for (const Process& process : processes_.empty() ? aggregators_ : processes_) {
    earliest = std::min(earliest, process.job_time(process.header().started));
  }
  return earliest;
}

Period Job::working_period() const {
  std::uint64_t begin = UINT64_MAX;
  std::uint64_t end = 0;
  for (const Process& process : processes_) {
    if (process.first_work == 0) continue;
    begin = std::min(begin, process.job_time(process.first_work));
    const sharp_trace_header& header = process.header();
    end = std::max(
        end, process.job_time(std::max({process.last_work, header.last_poll, header.last_beat})));
  }
  return {std::min(begin, end), end};
}

const Origin* Job::find_rank(Rank rank) const {
  const auto found = ranks_.find(rank);
  return found == ranks_.end() ? nullptr : &found->second;
}

const Origin* Job::find_member(std::uint64_t group, Rank member) const {
  const auto known = groups_.find(group);
  if (known == groups_.end()) return nullptr;
  const std::map<Rank, Origin>& members = known->second.members;
  if (const auto found = members.find(member); found != members.end()) return &found->second;
  if (!known->second.job_ranks.empty()) return find_rank(known->second.number_of(member));
  // It has no record of the group, but has its own number if the group is the job in its order.
  const auto is_in_order = [](const auto& each) {
    return each.first == each.second.endpoint->rank;
  };
  return known->second.size == size_ && std::ranges::all_of(members, is_in_order)
             ? find_rank(member)
             : nullptr;
}

Rank Job::rank_of_name(std::uint64_t name) const {
  const auto found = names_.find(name);
  return found == names_.end() ? SHARP_TRACE_NO_RANK : found->second;
}

Rank Job::rank_of_member(std::uint64_t group, Rank member) const {
  const auto known = groups_.find(group);
  if (known == groups_.end()) return SHARP_TRACE_NO_RANK;
  const auto found = known->second.members.find(member);
  if (found != known->second.members.end()) return found->second.endpoint->rank;
  if (member < known->second.job_ranks.size()) return known->second.job_ranks[member];
  // A group of everybody is nearly always in the job's order.
  return known->second.size == size_ && member < size_ && !ranks_.contains(member)
             ? member
             : SHARP_TRACE_NO_RANK;
}

void Job::for_each_record(const Visit& visit) const {
  merge_records(processes_, visit);
}

void Job::for_each_aggregator_record(const Visit& visit) const {
  merge_records(aggregators_, [&](const Record& record, const Origin& origin) {
    if ((record.type == SHARP_TRACE_SESSION && has_group(record.as.session.group)) ||
        (record.type == SHARP_TRACE_FRAGMENT && has_group(record.as.fragment.group))) {
      visit(record, origin);
    }
  });
}

void Job::refresh() {
  for (Process& process : processes_) process.source.refresh();
  for (Process& process : aggregators_) process.source.refresh();
}

}  // namespace sharp::trace
