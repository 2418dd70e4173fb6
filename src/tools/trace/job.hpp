#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/non_movable.hpp"
#include "runs.hpp"

namespace sharp::trace {

// The process and endpoint that wrote a record.
struct Origin {
  const Process* process;
  const Endpoint* endpoint;
};

// The address of the aggregator that a fragment or a session is with.
inline std::string aggregator_of(const Record& record, const Origin& origin) {
  return origin.process->is_aggregator ? origin.process->address
                                       : one_line(origin.endpoint->text(record.text));
}

// Whether a fragment's record is of the way to the aggregator, and not of the result.
inline bool is_operand(const Record& record, const Origin& origin) {
  return (record.as.fragment.direction == SHARP_DIRECTION_SEND) != origin.process->is_aggregator;
}

struct Group {
  // What a diagnosis calls a member.
  Rank number_of(Rank member) const {
    return member < job_ranks.size() ? job_ranks[member] : member;
  }

  Rank size = 0;
  std::vector<Rank> job_ranks;     // By member, if the application has given them.
  std::map<Rank, Origin> members;  // Those that have left a file.
};

// A run, or all the runs in a folder, with ranks for its endpoints and one clock.
//
// An endpoint's rank in the job is its launcher's number for the process if there is one, and
// otherwise its rank in the largest group.
//
// Aggregators have no rank, and may have served other jobs too. Only their sessions with this job's
// groups count. A folder that holds only aggregators' files gives a job of no ranks, with all
// sessions.
class Job : NonMovable {
 public:
  static constexpr std::size_t kLatestRun = 0;
  static constexpr std::size_t kAllRuns = SIZE_MAX;

  using Visit = std::function<void(const Record&, const Origin&)>;

  // `path` is a folder or one file, and `run` counts from 1. Throws std::runtime_error if there is
  // nothing to read.
  explicit Job(const std::filesystem::path& path, std::size_t run = kLatestRun);

  // All that is wrong with the data, or missing from it, in sentences.
  const std::vector<std::string>& notes() const { return notes_; }
  // Those of the ranks.
  const Run& processes() const { return processes_; }
  // Those that have served it and left a file.
  const Run& aggregators() const { return aggregators_; }
  const std::string& program() const {
    return (processes_.empty() ? aggregators_ : processes_).front().program;
  }
  const std::map<std::uint64_t, Group>& groups() const { return groups_; }
  const Alignment& alignment() const { return alignment_; }
  Rank size() const { return size_; }
  std::uint64_t dropped() const;
  // In job time.
  std::uint64_t started() const;
  // From the first collective, point-to-point operation or MPI call to the last.
  Period working_period() const;

  // Null if the rank has left no file.
  const Origin* find_rank(Rank rank) const;
  // Null if the member has left no file, or cannot be identified.
  const Origin* find_member(std::uint64_t group, Rank member) const;
  // These return SHARP_TRACE_NO_RANK for a process that has left no file.
  Rank rank_of_name(std::uint64_t name) const;
  Rank rank_of_member(std::uint64_t group, Rank member) const;

  // Reads every record of the ranks again. Each file's records come in order, and the files are
  // merged roughly by time.
  void for_each_record(const Visit& visit) const;
  // The same for the aggregators' sessions and fragments. Their origins have no rank.
  void for_each_aggregator_record(const Visit& visit) const;
  // Reads the headers again, since a live job may have advanced.
  void refresh();

 private:
  std::vector<Process> read_files(const std::filesystem::path& path);
  void add(Run run);
  void choose(std::vector<Run> runs, std::size_t run);
  void index();
  void add_aggregators(Run all);
  bool has_group(std::uint64_t identity) const {
    return processes_.empty() || groups_.contains(identity);
  }
  void note_damage(const Process& process);
  void note_gaps();

  std::vector<std::string> notes_;
  Run processes_;
  Run aggregators_;
  Alignment alignment_;
  Rank size_ = 0;
  std::map<std::uint64_t, Group> groups_;
  std::map<Rank, Origin> ranks_;
  std::unordered_map<std::uint64_t, Rank> names_;
};

}  // namespace sharp::trace
