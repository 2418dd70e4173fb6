#include "aggregator_findings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "statements.hpp"

namespace sharp::trace {
namespace {

// An open session, as its aggregator has recorded it.
struct OpenSession {
  struct Host {
    Rank rank;  // In the group.
    std::string name;
  };

  const Process* process = nullptr;
  std::uint64_t group = 0;
  Rank size = 0;  // In hosts.
  std::map<Rank, Host> hosts;
  std::optional<std::uint64_t> sequence;  // Of the earliest call that lacks an operand.
  std::set<Rank> awaited;                 // The hosts whose operands that call lacks.
  std::set<Rank> behind;  // Those of them whose own records do not show all of those as sent.
};

std::map<std::uint64_t, OpenSession> find_open_sessions(const Evidence& evidence) {
  const auto key_of = [](const sharp_trace_fragment& fragment) {
    return std::tuple(fragment.session, fragment.rank, fragment.flow, fragment.number);
  };
  // A rank awaits a result from the moment that it sends the operand.
  std::set<decltype(key_of({}))> sent;
  for (const auto& [record, origin] : evidence.open) {
    if (record.type == SHARP_TRACE_FRAGMENT) sent.insert(key_of(record.as.fragment));
  }

  std::map<std::uint64_t, OpenSession> sessions;
  for (const auto& [record, origin] : evidence.at_aggregators) {
    if (record.type != SHARP_TRACE_SESSION || !is_open(record)) continue;
    const sharp_trace_session& host = record.as.session;
    OpenSession& session = sessions[host.session];
    session.process = origin.process;
    session.group = host.group;
    session.size = host.hosts;
    session.hosts[host.host] = {host.rank, one_line(origin.endpoint->text(host.host_name))};
  }
  for (const auto& [record, origin] : evidence.at_aggregators) {
    if (record.type != SHARP_TRACE_FRAGMENT) continue;
    const sharp_trace_fragment& fragment = record.as.fragment;
    const auto found = sessions.find(fragment.session);
    if (found == sessions.end()) continue;
    OpenSession& session = found->second;
    if (!session.sequence || fragment.sequence < *session.sequence) {
      session.sequence = fragment.sequence;
      session.awaited.clear();
      session.behind.clear();
    }
    if (fragment.sequence != *session.sequence) continue;
    session.awaited.insert(fragment.host);
    if (!sent.contains(key_of(fragment))) session.behind.insert(fragment.host);
  }
  return sessions;
}

Rank number_in_finding(const Job& job, std::uint64_t group, Rank member) {
  const auto known = job.groups().find(group);
  return known != job.groups().end() ? known->second.number_of(member) : member;
}

std::string as_subject(const std::set<std::string>& addresses) {
  return "T" + name_aggregators(addresses).substr(1);
}

// All of a group's aggregators usually wait for the same host, so they share one finding.
struct Stall {
  void add(const OpenSession& session) {
    aggregators.insert(session.process->address);
    is_live |= session.process->is_alive();
    for (Rank host = 0; host < session.size; ++host) {
      if (const auto found = session.hosts.find(host); found == session.hosts.end()) {
        absent.insert(host);
      } else if (session.awaited.contains(host)) {
        late[found->second.rank] = found->second.name;
        if (session.behind.contains(host)) behind.insert(found->second.rank);
      }
    }
  }

  std::set<std::string> aggregators;
  bool is_live = false;
  std::map<Rank, std::string> late;  // Host names, by rank in the group.
  std::set<Rank> behind;             // Those of these ranks that have yet to send.
  std::set<Rank> absent;             // Hosts, by their place in the session.
};

// Whether it has died, and ranks have gone on without it.
bool is_given_up(const Process& aggregator, const Evidence& evidence) {
  return !aggregator.is_alive() &&
         std::ranges::any_of(evidence.failed_fragments, [&](const auto& failure) {
           return failure.first.first == aggregator.address;
         });
}

void add_awaited_hosts(const Job& job, const Evidence& evidence,
                       const std::map<std::uint64_t, OpenSession>& sessions,
                       std::vector<Finding>& findings) {
  std::map<std::pair<std::uint64_t, std::optional<std::uint64_t>>, Stall> stalls;
  for (const auto& [identity, session] : sessions) {
    const bool waits = !session.awaited.empty() || session.hosts.size() < session.size;
    if (waits && !is_given_up(*session.process, evidence)) {
      stalls[{session.group, session.sequence}].add(session);
    }
  }

  for (const auto& [call, stall] : stalls) {
    const auto& [group, sequence] = call;
    Statements statements;
    for (const auto& [member, host] : stall.late) {
      statements.add(Role::awaited, number_in_finding(job, group, member),
                     stall.behind.contains(member)
                         ? "has not sent its host's operand"
                         : "has sent its host's operand, which has not been received: the "
                           "aggregator, the link or the rank has stopped",
                     fmt::format(" Its host is {}.", host));
    }
    const bool is_one = stall.aggregators.size() == 1;
    const char* present = is_one ? "is" : "are";
    const char* past = is_one ? "was" : "were";
    Finding& finding = findings.emplace_back(Finding{
        "aggregator",
        fmt::format("{} {} waiting {} {}.", as_subject(stall.aggregators),
                    stall.is_live ? present : past,
                    sequence ? fmt::format("in collective {} of", *sequence) : "for hosts of",
                    group_name(group)),
        statements.finish()});
    if (stall.absent.empty()) continue;
    // An aggregator learns a host's name and rank only when it connects.
    finding.statements.push_back(
        {Role::awaited,
         {},
         fmt::format("host{} of the group, counting from 0, never connected.",
                     format_ranks(stall.absent).substr(std::string_view("rank").size()))});
  }
}

void add_deaths(const std::map<std::uint64_t, OpenSession>& sessions,
                std::vector<Finding>& findings) {
  std::set<const Process*> dead;
  for (const auto& [identity, session] : sessions) {
    if (!session.process->is_alive()) dead.insert(session.process);
  }
  for (const Process* process : dead) {
    findings.push_back(
        {"aggregator", fmt::format("{} ({}) died with sessions open.",
                                   as_subject({process->address}), process->label())});
  }
}

void add_failures(const Job& job, const Evidence& evidence, std::vector<Finding>& findings) {
  // The hosts of one session all have the same reason, as do a group's sessions.
  std::map<std::pair<std::string, std::string>, std::set<Rank>> failures;  // By address and text.
  for (const auto& [record, origin] : evidence.at_aggregators) {
    if (record.type != SHARP_TRACE_SESSION || is_open(record)) continue;
    const sharp_trace_session& host = record.as.session;
    const std::string text =
        fmt::format("{}: {}", host.session == 0 ? "refused a session" : "ended a session",
                    one_line(origin.endpoint->text(record.text)));
    failures[{origin.process->address, "it " + text}].insert(
        number_in_finding(job, host.group, host.rank));
  }
  for (const auto& [failure, ranks] : evidence.failed_fragments) {
    failures[{failure.first, fmt::format("fragments ended with {}",
                                         sharp_trace_status_name(failure.second))}] = ranks;
  }

  Finding finding{"aggregator",
                  "Sessions with aggregators have failed. That alone does not fail a collective."};
  for (const auto& [failure, ranks] : failures) {
    finding.statements.push_back(
        {Role::failed, ranks,
         fmt::format("{} with {}: {}.", format_ranks(ranks), failure.first, failure.second)});
  }
  if (!failures.empty()) findings.push_back(std::move(finding));
}

}  // namespace

std::string name_aggregators(const std::set<std::string>& addresses) {
  constexpr std::size_t kMostNamed = 8;
  const std::size_t named = std::min(addresses.size(), kMostNamed);
  const auto end = std::next(addresses.begin(), static_cast<std::ptrdiff_t>(named));
  return fmt::format(
      "the aggregator{} at {}{}", named == 1 ? "" : "s", fmt::join(addresses.begin(), end, ", "),
      named < addresses.size() ? fmt::format(" and {} more", addresses.size() - named) : "");
}

void add_aggregator_findings(const Job& job, const Evidence& evidence,
                             std::vector<Finding>& findings) {
  const std::map<std::uint64_t, OpenSession> sessions = find_open_sessions(evidence);
  add_awaited_hosts(job, evidence, sessions, findings);
  add_deaths(sessions, findings);
  add_failures(job, evidence, findings);
}

}  // namespace sharp::trace
