#include "rank_states.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace sharp::trace {
namespace {

std::string describe_cycle(const std::vector<Rank>& cycle) {
  constexpr std::size_t kLongestShown = 8;
  if (cycle.size() == 1) return fmt::format("rank {} waits for itself", cycle.front());
  if (cycle.size() > kLongestShown) {
    return fmt::format("{} wait for each other in a cycle",
                       format_ranks(std::set(cycle.begin(), cycle.end())));
  }
  std::string text = fmt::format("rank {}", cycle.front());
  for (std::size_t i = 1; i <= cycle.size(); ++i) {
    text += fmt::format("{} waits for rank {}", i > 1 ? ", which" : "", cycle[i % cycle.size()]);
  }
  return text;
}

bool is_run_by_mpi(const Wait& wait) {
  return wait.call->record.type == SHARP_TRACE_MPI;
}

}  // namespace

std::vector<Finding> RankStates::find_deadlocks() {
  std::vector<Finding> findings;
  for (const std::vector<Rank>& cycle : graph_->deadlocks()) {
    findings.push_back(describe_deadlock(cycle));
    deadlocked_.insert(cycle.begin(), cycle.end());
  }
  return findings;
}

Finding RankStates::describe_deadlock(const std::vector<Rank>& cycle) {
  Statements statements;
  std::set<Rank> threaded;
  std::uint64_t age = UINT64_MAX;
  for (const Rank rank : cycle) {
    statements.add(Role::deadlocked, rank, "is blocked in " + calls_of(rank));
    age = std::min(age, time_blocked(rank));
    if (job_->find_rank(rank)->process->has_threads) threaded.insert(rank);
  }
  std::string headline =
      fmt::format("Deadlock for {}: {}.", format_duration(age), describe_cycle(cycle));
  if (!threaded.empty()) {
    headline += fmt::format(" Only another thread of {} could end it.", format_ranks(threaded));
  }
  Finding finding{"deadlock", headline, finish(statements)};
  std::ranges::sort(finding.statements, {},
                    [](const Statement& each) { return *each.ranks.begin(); });
  return finding;
}

std::optional<Finding> RankStates::describe_rest(const std::set<const Process*>& described) {
  std::set<const std::set<Rank>*> lists;
  std::set<Rank> awaited;
  for (Rank rank = 0; rank < job_->size(); ++rank) {
    for (const Wait& wait : graph_->waits_of(rank)) {
      if (is_run_by_mpi(wait) && lists.insert(wait.peers.get()).second) {
        awaited.insert(wait.peers->begin(), wait.peers->end());
      }
    }
  }

  Statements statements;
  for (Rank rank = 0; rank < job_->size(); ++rank) {
    const Origin* origin = job_->find_rank(rank);
    if (origin == nullptr) {
      statements.add(Role::no_trace, rank, "left no trace, so nothing is known of it");
    } else if (!deadlocked_.contains(rank) &&
               (!described.contains(origin->process) ||
                std::ranges::any_of(graph_->waits_of(rank), is_run_by_mpi))) {
      describe_rank(rank, *origin->process, awaited.contains(rank), statements);
    }
  }
  Finding finding{"processes", "Not every rank has made progress or ended well.",
                  finish(statements)};
  if (finding.statements.empty()) return std::nullopt;

  if (!blocked_.empty()) {
    std::uint64_t longest = 0;
    for (const Rank rank : blocked_) longest = std::max(longest, time_blocked(rank));
    finding.subject = "mpi";
    finding.headline =
        fmt::format("{} still waiting in MPI, after up to {}.",
                    blocked_.size() == 1 ? "A rank was" : "Ranks were", format_duration(longest));
  }
  if (std::ranges::count(finding.statements, Role::silent, &Statement::role) > 0) {
    finding.headline +=
        " The trace cannot show whether a silent rank is computing, polling, or stuck where "
        "nothing is recorded.";
  }
  return finding;
}

void RankStates::describe_rank(Rank rank, const Process& process, bool is_awaited,
                               Statements& statements) {
  const std::string calls = calls_of(rank);
  const std::string place = calls.empty() ? "" : " in " + calls;
  const std::string who = fmt::format(" It is {}.", process.label());
  switch (evidence_->state_of(process)) {
    case ProcessState::active:
      // Another of its threads is making progress.
      if (!calls.empty()) describe_quiet_rank(rank, process, statements);
      break;
    case ProcessState::quiet: describe_quiet_rank(rank, process, statements); break;
    case ProcessState::stopped:
      statements.add(
          Role::stopped, rank,
          "is stopped, as by a signal or a debugger" + (place.empty() ? "" : "," + place), who);
      break;
    case ProcessState::died: {
      const std::uint64_t absence = evidence_->absence_of(process);
      const std::string when = absence > 0 ? fmt::format(", and was last seen {} before the others",
                                                         format_duration(absence))
                                           : "";
      statements.add(Role::died, rank, "died" + place,
                     fmt::format(" It ({}) ended without calling exit{}.", process.label(), when));
      break;
    }
    case ProcessState::left:
      if (process.header().exited == 0 && process.records_mpi()) {
        statements.add(Role::silent, rank,
                       "went silent in or after MPI_Finalize, and ended without calling exit", who);
      } else if (is_awaited || !calls.empty()) {
        statements.add(Role::exited, rank, "has exited" + place, who);
      }
      break;
  }
}

void RankStates::describe_quiet_rank(Rank rank, const Process& process, Statements& statements) {
  if (const std::string calls = calls_of(rank); !calls.empty()) {
    statements.add(Role::waiting, rank, "blocked in " + calls);
    blocked_.insert(rank);
  } else if (process.has_left()) {
    statements.add(
        Role::silent, rank, "is silent",
        fmt::format(" It ({}) has closed its endpoint or called exit, but is still running.",
                    process.label()));
  } else if (process.is_alive()) {
    const std::uint64_t silence = evidence_->time_since_work(process);
    statements.add(Role::silent, rank, "is silent",
                   fmt::format(" It ({}) is running, but has recorded nothing{}.", process.label(),
                               silence > 0 ? " for " + format_duration(silence) : " lately"));
  } else {
    statements.add(Role::silent, rank, "was silent when it crashed or was killed",
                   fmt::format(" It ({}) had recorded nothing for {}.", process.label(),
                               format_duration(evidence_->time_since_work(process))));
  }
}

std::string RankStates::calls_of(Rank rank) const {
  std::string text;
  for (const Wait& wait : graph_->waits_of(rank)) {
    text += text.empty() ? wait.text : ", and in " + wait.text;
  }
  return text;
}

std::uint64_t RankStates::time_blocked(Rank rank) const {
  return evidence_->time_in(*graph_->waits_of(rank).back().call);
}

// Merged ranks have the same words, and so the same peers.
std::vector<Statement> RankStates::finish(const Statements& statements) {
  std::vector<Statement> finished = statements.finish();
  for (Statement& statement : finished) {
    for (const Wait& wait : graph_->waits_of(*statement.ranks.begin())) {
      const auto& [record, origin] = *wait.call;
      statement.stack = symbols_->resolve(origin.endpoint->text(stack_text(record))).frames;
      statement.peers.insert(wait.peers->begin(), wait.peers->end());
    }
  }
  return finished;
}

}  // namespace sharp::trace
