#include "diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "aggregator_findings.hpp"
#include "evidence.hpp"
#include "mpi_call.hpp"
#include "rank_states.hpp"
#include "statements.hpp"
#include "symbols.hpp"
#include "waits.hpp"

namespace sharp::trace {
namespace {

// A waiting process records a poll every few milliseconds, if it gets a core. One that has not done
// so for this long counts as stopped.
constexpr std::uint64_t kSilence = 100'000'000;

bool is_dead(const Process& process) {
  return !process.is_alive() && !process.has_left();
}

class Examiner {
 public:
  explicit Examiner(Job& job)
      : job_(&job),
        evidence_(job),
        graph_(job, evidence_),
        has_survivors_(!std::ranges::all_of(job.processes(), is_dead)) {
    for (const Observation& observation : evidence_.open) {
      open_by_process_.emplace(observation.origin.process, &observation);
    }
  }

  std::vector<Finding> examine() {
    RankStates states(*job_, evidence_, graph_, symbols_);
    std::vector<Finding> findings = states.find_deadlocks();
    for (const auto& [members, calls] : evidence_.joins) examine_join(calls, findings);
    for (const auto& [identity, stuck] : evidence_.unfinished) {
      const auto group = job_->groups().find(identity);
      if (group == job_->groups().end() || stuck.calls.empty()) continue;
      findings.push_back(examine_collective(identity, group->second, stuck));
    }
    add_aggregator_findings(*job_, evidence_, findings);
    const auto add = [&](const char* subject, const char* headline, const Statements& statements) {
      Finding finding{subject, headline, statements.finish()};
      if (!finding.statements.empty()) findings.push_back(std::move(finding));
    };
    add("connections", "Connections have failed.", failures(SHARP_TRACE_CONNECTION));
    add("mpi", "Calls that MPI ran have failed.", failures(SHARP_TRACE_MPI));
    add("point_to_point", "Point-to-point operations have failed.",
        failures(SHARP_TRACE_POINT_TO_POINT));
    add("point_to_point",
        "Point-to-point operations are outstanding. A receive may be so by design.", outstanding());
    if (std::optional<Finding> rest = states.describe_rest(described_)) {
      findings.push_back(std::move(*rest));
    }
    return findings;
  }

 private:
  // Says which process a member is, and whether it is running, has exited or has died.
  std::string describe_process(const Origin& origin, Rank rank) {
    const Process& process = *origin.process;
    described_.insert(&process);
    const std::string who =
        origin.endpoint->rank == rank
            ? process.label()
            : fmt::format("{}, number {} in the job", process.label(), origin.endpoint->rank);
    const std::uint64_t silence = evidence_.silence_of(process);
    const std::string ago = format_duration(silence);
    if (process.header().exited != 0) return fmt::format(" It ({}) has exited.", who);
    if (process.has_left()) return fmt::format(" It ({}) has closed its endpoint.", who);
    if (evidence_.state_of(process) == ProcessState::stopped) {
      return fmt::format(" It ({}) is stopped, as by a signal or a debugger.", who);
    }
    if (process.records_mpi() && evidence_.state_of(process) == ProcessState::quiet) {
      const char* verb = process.is_alive() ? "is running" : "ran until the job was killed";
      return silence < kSilence || !graph_.waits_of(origin.endpoint->rank).empty()
                 ? fmt::format(" It ({}) {}.", who, verb)
                 : fmt::format(" It ({}) {}, silent for {}.", who, verb, ago);
    }
    if (process.is_alive()) {
      return silence < kSilence
                 ? fmt::format(" It ({}) is running.", who)
                 : fmt::format(" It ({}) is running, but has not polled for {}.", who, ago);
    }
    if (silence < kSilence) return fmt::format(" It ({}) ended without calling exit.", who);
    return fmt::format(" It ({}) was last seen {} before the others{}.", who, ago,
                       has_survivors_ ? "" : ", and either died then or stopped polling");
  }

  // Says which other call the process is waiting in, as when ranks enter two groups in different
  // orders.
  std::string describe_other_call(const Origin& origin) const {
    const Process& process = *origin.process;
    if (const auto& waits = graph_.waits_of(origin.endpoint->rank); !waits.empty()) {
      return fmt::format(" It is in {}.", waits.back().text);
    }
    for (auto [next, end] = open_by_process_.equal_range(&process); next != end; ++next) {
      const Record& record = next->second->record;
      if (record.type == SHARP_TRACE_JOIN) {
        return fmt::format(" It is in a join of {}.", counted(record.as.group.size, "rank"));
      }
      if (record.type == SHARP_TRACE_COLLECTIVE && !process.records_mpi()) {
        return fmt::format(" It is in collective {} of {}.", record.as.collective.sequence,
                           group_name(record.as.collective.group));
      }
    }
    return {};
  }

  void add_absent_rank(Statements& statements, Rank rank, const Origin* origin,
                       const std::string& history = {}) {
    if (origin == nullptr) {
      statements.add(Role::no_trace, rank, "left no trace, and may never have entered it");
    } else if (is_dead(*origin->process) && has_survivors_) {
      statements.add(Role::died, rank, "died, and never entered it",
                     describe_process(*origin, rank) + history);
    } else {
      statements.add(Role::never_entered, rank, "never entered it",
                     describe_process(*origin, rank) + describe_other_call(*origin) + history);
    }
  }

  // An MPI program cannot leave a blocking collective, so there its beats tell more than its polls.
  bool has_stopped(const Observation& call) const {
    const Process& process = *call.origin.process;
    if (process.has_left()) return true;
    const bool blocks =
        call.record.type == SHARP_TRACE_JOIN || call.record.as.collective.no_wait == 0;
    if (!process.records_mpi() || !blocks) return evidence_.silence_of(process) >= kSilence;
    const ProcessState state = evidence_.state_of(process);
    return state == ProcessState::stopped || state == ProcessState::died;
  }

  // `awaited` is like "rank 2".
  void add_entered_rank(Statements& statements, Rank rank, const Observation& call,
                        const std::string& awaited) {
    const Process& process = *call.origin.process;
    if (call.record.status == SHARP_UCS_OK) {
      statements.add(Role::finished, rank, "finished it");
    } else if (!is_open(call.record)) {
      const std::string waiting = awaited.empty() ? "" : ", waiting for " + awaited;
      statements.add(
          Role::failed, rank,
          fmt::format("ended with {}{}", sharp_trace_status_name(call.record.status), waiting));
    } else if (is_dead(process) && has_survivors_) {
      statements.add(Role::died, rank, "died in it", describe_process(call.origin, rank));
    } else if (has_stopped(call)) {
      statements.add(Role::stopped, rank, "entered it, and then stopped",
                     describe_process(call.origin, rank) +
                         (process.records_mpi() ? describe_other_call(call.origin) : ""));
    } else {
      described_.insert(&process);
      statements.add(Role::waiting, rank, awaited.empty() ? "waiting" : "waiting for " + awaited);
    }
  }

  std::string awaited_by(const Observation& call, const Group& group) const {
    const sharp_trace_collective& collective = call.record.as.collective;
    std::map<std::string, std::set<Rank>> senders;  // By lane.
    std::set<Rank> receivers;
    std::set<std::string> aggregators;
    for (auto [next, end] = open_by_process_.equal_range(call.origin.process); next != end;
         ++next) {
      const Record& record = next->second->record;
      if (record.type == SHARP_TRACE_FRAGMENT && record.as.fragment.group == collective.group &&
          record.as.fragment.sequence == collective.sequence &&
          record.as.fragment.rank == collective.rank) {
        aggregators.insert(aggregator_of(record, next->second->origin));
      }
      const sharp_trace_transfer& transfer = record.as.transfer;
      if (record.type != SHARP_TRACE_TRANSFER || transfer.group != collective.group ||
          transfer.sequence != collective.sequence || transfer.rank != collective.rank) {
        continue;
      }
      (transfer.direction == SHARP_DIRECTION_SEND ? receivers : senders[lane_name(transfer.lane)])
          .insert(group.number_of(transfer.peer));
    }
    std::vector<std::string> parts;
    parts.reserve(senders.size() + 2);
    for (const auto& [lane, ranks] : senders) {
      parts.push_back(fmt::format("data from {} over {}", format_ranks(ranks), lane));
    }
    if (!receivers.empty()) parts.push_back(format_ranks(receivers) + " to take what was sent");
    if (!aggregators.empty()) parts.push_back("results from " + name_aggregators(aggregators));
    if (parts.empty() && collective.awaited < collective.size) {
      return format_ranks({group.number_of(collective.awaited)});
    }
    return fmt::format("{}", fmt::join(parts, ", and "));
  }

  std::vector<std::string> stack_of(const Observation& call) {
    return symbols_.resolve(call.origin.endpoint->text(call.record.as.collective.stack)).frames;
  }

  // Like "was still waiting after 3 s".
  std::string outcome_of(const std::map<Rank, Observation>& calls) const {
    std::uint64_t longest = 0;
    bool is_stuck = false;
    bool has_failed = false;
    for (const auto& [rank, call] : calls) {
      if (call.record.status != SHARP_UCS_OK) longest = std::max(longest, evidence_.time_in(call));
      is_stuck |= is_open(call.record);
      has_failed |= call.record.status < 0;
    }
    if (!has_survivors_ && !has_failed && longest < kSilence) {
      return "had only just begun when the job was killed, so it may not have been stuck";
    }
    return fmt::format("{} after {}", has_failed && !is_stuck ? "failed" : "was still waiting",
                       format_duration(longest));
  }

  static std::string arguments_of(const Observation& call, const Group& group) {
    sharp_trace_collective collective = call.record.as.collective;
    collective.root = group.number_of(collective.root);
    return describe_call(collective);
  }

  // The arguments that most members gave. Empty if two sets of them tie.
  static std::string usual_arguments(const std::map<Rank, Observation>& calls, const Group& group) {
    std::map<std::string, std::size_t> votes;
    for (const auto& [rank, call] : calls) ++votes[arguments_of(call, group)];
    constexpr auto kCount = &decltype(votes)::value_type::second;
    const auto most = std::ranges::max_element(votes, {}, kCount);
    return std::ranges::count(votes, most->second, kCount) > 1 ? "" : most->first;
  }

  Finding examine_collective(std::uint64_t identity, const Group& group,
                             const Evidence::Unfinished& stuck) {
    const std::string usual = usual_arguments(stuck.calls, group);
    Statements statements;
    std::map<Rank, std::vector<std::string>> stacks;
    for (Rank member = 0; member < group.size; ++member) {
      const Rank rank = group.number_of(member);
      const auto latest = evidence_.latest_calls.find({identity, member});
      if (const auto call = stuck.calls.find(member); call != stuck.calls.end()) {
        const std::string arguments = arguments_of(call->second, group);
        if (arguments == usual) {
          add_entered_rank(statements, rank, call->second, awaited_by(call->second, group));
          if (call->second.record.status == SHARP_UCS_OK) continue;
        } else {
          statements.add(Role::other_arguments, rank,
                         "called it with different arguments: " + arguments);
        }
        stacks[rank] = stack_of(call->second);
      } else if (latest == evidence_.latest_calls.end()) {
        add_absent_rank(statements, rank, job_->find_member(identity, member));
      } else if (const auto& last = latest->second.record.as.collective;
                 last.sequence >= stuck.sequence) {
        statements.add(Role::finished, rank, "went on, and the record of it has been dropped");
      } else {
        add_absent_rank(statements, rank, &latest->second.origin,
                        fmt::format(" Its last call in this group was collective {} ({}).",
                                    last.sequence, arguments_of(latest->second, group)));
        stacks[rank] = stack_of(latest->second);
      }
    }
    const std::string members =
        group.job_ranks.empty()
            ? counted(group.size, "member")
            : format_ranks({group.job_ranks.begin(), group.job_ranks.end()}) + " of the job";
    return {"collective",
            fmt::format("Collective {} of {} ({}{}) {}.", stuck.sequence, group_name(identity),
                        members, usual.empty() ? "" : "; " + usual, outcome_of(stuck.calls)),
            statements.finish(std::move(stacks))};
  }

  void examine_join(std::map<Rank, Observation> calls, std::vector<Finding>& findings) {
    std::uint64_t began = UINT64_MAX;
    Rank size = 0;
    for (const auto& [rank, call] : calls) {
      if (call.record.status == SHARP_UCS_OK) continue;
      began = std::min(began, call.origin.process->job_time(call.record.begin));
      size = call.record.as.group.size;
    }
    if (size == 0) return;

    Statements statements;
    std::string reason;
    for (Rank rank = 0; rank < size; ++rank) {
      const auto found = calls.find(rank);
      if (found == calls.end()) {
        // The member left no record, so it can be identified only if the group is the whole job.
        add_absent_rank(statements, rank, size == job_->size() ? job_->find_rank(rank) : nullptr);
        continue;
      }
      const auto& [record, origin] = found->second;
      if (record.status == SHARP_UCS_OK && origin.process->job_time(record.end) < began) {
        add_absent_rank(statements, rank, &origin);  // That was an earlier join of these members.
        continue;
      }
      const Rank awaited = record.as.group.awaited;
      add_entered_rank(statements, rank, found->second,
                       awaited < size ? format_ranks({awaited}) : "");
      if (reason.empty()) reason = one_line(origin.endpoint->text(record.text));
    }
    findings.push_back({"join",
                        fmt::format("A join of {} {}{}.", counted(size, "member"),
                                    outcome_of(calls), reason.empty() ? "" : ": " + reason),
                        statements.finish()});
  }

  std::string peer_named(std::uint64_t name) const {
    const Rank rank = job_->rank_of_name(name);
    if (name == 0) return "anybody";
    return rank == SHARP_TRACE_NO_RANK ? "a process that left no trace" : format_ranks({rank});
  }

  std::string describe(const sharp_trace_point_to_point& operation) const {
    const bool is_inbound =
        operation.direction == SHARP_DIRECTION_RECEIVE || operation.kind == SHARP_KIND_GET;
    return fmt::format(
        "{} of {} {} {}{}",
        is_message(operation) ? direction_name(operation.direction) : kind_name(operation.kind),
        format_bytes(operation.bytes), is_inbound ? "from" : "to", peer_named(operation.peer),
        operation.kind == SHARP_KIND_TAGGED ? fmt::format(" with tag {:#x}", operation.key) : "");
  }

  Statements failures(sharp_trace_type type) const {
    Statements statements;
    for (const auto& [record, origin] : evidence_.failures) {
      if (record.type != type) continue;
      if (type == SHARP_TRACE_MPI) {
        statements.add(Role::failed, origin.endpoint->rank,
                       mpi_name(record, *origin.endpoint) + " returned an error");
        continue;
      }
      const std::string what = type == SHARP_TRACE_CONNECTION
                                   ? fmt::format("{} to {}", lane_name(record.as.connection.lane),
                                                 peer_named(record.as.connection.peer))
                                   : describe(record.as.point_to_point);
      const std::string why = one_line(origin.endpoint->text(record.text));
      statements.add(
          Role::failed, origin.endpoint->rank,
          fmt::format("{} ended with {}{}{}", what, sharp_trace_status_name(record.status),
                      why.empty() ? "" : ": ", why));
    }
    return statements;
  }

  // Reports each rank's latest operation, since the oldest are usually receives that stay posted.
  Statements outstanding() const {
    std::map<Rank, std::pair<const Record*, std::size_t>> by_rank;
    for (const auto& [record, origin] : evidence_.open) {
      if (record.type != SHARP_TRACE_POINT_TO_POINT) continue;
      auto& [latest, count] = by_rank[origin.endpoint->rank];
      if (count++ == 0 || record.begin > latest->begin) latest = &record;
    }
    Statements statements;
    for (const auto& [rank, found] : by_rank) {
      const auto& [latest, count] = found;
      statements.add(Role::waiting, rank,
                     describe(latest->as.point_to_point) +
                         (count > 1 ? fmt::format(", and {} earlier", count - 1) : ""));
    }
    return statements;
  }

  const Job* job_;
  Evidence evidence_;
  WaitGraph graph_;
  bool has_survivors_;  // If not, the whole job may have been killed, and a death proves nothing.
  std::multimap<const Process*, const Observation*> open_by_process_;
  std::set<const Process*> described_;  // A finding has said what they are doing.
  Symbols symbols_;
};

}  // namespace

const char* name(Role role) {
  constexpr std::array kNames{
      "deadlocked", "never_entered", "died",   "stopped", "different_arguments",
      "no_trace",   "silent",        "exited", "awaited", "waiting",
      "failed",     "finished"};
  return kNames[static_cast<std::size_t>(role)];
}

std::vector<Finding> diagnose(Job& job) {
  return Examiner(job).examine();
}

}  // namespace sharp::trace
