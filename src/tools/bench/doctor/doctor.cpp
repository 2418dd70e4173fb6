#include "tools/bench/doctor/doctor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tools/bench/doctor/json.hpp"
#include "tools/bench/doctor/ping_pong.hpp"
#include "tools/bench/doctor/probe.hpp"
#include "tools/bench/doctor/schedule.hpp"
#include "tools/bench/doctor/survey.hpp"
#include "tools/bench/doctor/text.hpp"
#include "tools/bench/doctor/verdict.hpp"
#include "tools/bench/doctor/warnings.hpp"

namespace sharp::bench::doctor {
namespace {

// All ranks take each step together, and swap its results over the rendezvous, which does not
// depend on the rails. So a step that fails on one rank is a result, and all know what comes next.
// After the survey the first rank of each host does its work, and the others only listen.
class Examiner {
 public:
  Examiner(Rendezvous& rendezvous, double timeout, Examination& examination)
      : rendezvous_(&rendezvous),
        terms_{{.caps = FI_COLLECTIVE}, client::Seconds(timeout)},
        found_(&examination) {}

  void examine() {
    survey_hosts();
    if (found_->hosts.size() < 2) return;
    try_rails(false);
    // Otherwise the join could only wait for its time-out, and tell nothing new.
    if (!can_all_join()) return;
    found_->agreement = join_all();
    if (found_->agreement->lane == "verbs") try_rails(true);
  }

 private:
  void survey_hosts() {
    const std::vector<HostIdentity> identities = allgather(*rendezvous_, identify_host());
    std::map<std::string, std::size_t> hosts;  // Their indexes, by key.
    std::map<std::string, std::size_t> namesakes;
    for (std::size_t rank = 0; rank < identities.size(); ++rank) {
      const auto [host, is_new] = hosts.try_emplace(identities[rank].key, hosts.size());
      if (is_new) ++namesakes[identities[rank].name];
      if (is_new && rank == rendezvous_->rank()) own_host_ = host->second;
    }
    // One host alone is shown the interface that it would choose in a job of several.
    if (hosts.size() > 1) terms_.client.node = rendezvous_->loopback_address();
    terms_.client.preference = rendezvous_->preference();

    Host own{identities[rendezvous_->rank()].name, rendezvous_->rank()};
    if (namesakes[own.name] > 1) own.name += fmt::format("/{}", own.rank);
    own_host_ ? survey(own, terms_) : survey_ports(own, terms_);
    for (Host& each : allgather(*rendezvous_, own)) {
      const std::size_t host = hosts.at(identities.at(each.rank).key);
      if (host < found_->hosts.size()) {
        add_rank(found_->hosts[host], each);
      } else {
        found_->hosts.push_back(std::move(each));
      }
    }
  }

  // Opens an endpoint if there are `settings`, and returns the openings of all hosts.
  std::vector<Opening> open_probes(std::optional<Environment> settings) {
    rendezvous_->while_waiting([this] {
      if (probe_) probe_->make_progress();
    });
    probe_.reset();
    take_warnings();
    Opening own;
    try {
      if (settings) {
        (*settings)["FI_SHARP_TIMEOUT"] = fmt::format("{:.3f}s", terms_.timeout.count());
        own.name = probe_.emplace(terms_, *settings).name();
      }
    } catch (const std::exception& error) {
      own.error = found_->hosts[own_host_.value()].name + ' ' + explain_failure_to_open(error);
    }
    return by_host(own);
  }

  template <class Value>
  std::vector<Value> by_host(const Value& own) {
    const std::vector<Value> by_rank = allgather(*rendezvous_, own);
    std::vector<Value> values;
    for (const Host& host : found_->hosts) values.push_back(by_rank[host.rank]);
    return values;
  }

  void join(const std::vector<Opening>& members) {
    std::vector<client::Name> names;
    for (const Opening& member : members) {
      if (!member.error.empty()) throw std::runtime_error(member.error);
      names.push_back(member.name);
    }
    probe_.value().join(names);
  }

  void try_rails(bool striped) {
    while (true) {
      std::vector<Trial> round = next_round(found_->hosts, found_->trials, striped);
      if (round.empty()) return;
      const std::vector<Outcome> outcomes = by_host(take_part_in(round));
      for (Trial& trial : round) {
        trial.outcome = outcomes[trial.hosts[0]];
        // The end that has gone another way, or has seen the fault itself, may be the second.
        const std::string& second = outcomes[trial.hosts[1]].error;
        if (trial.has_worked()) trial.outcome.error = second;
        found_->trials.push_back(std::move(trial));
      }
    }
  }

  Outcome take_part_in(const std::vector<Trial>& round) {
    const auto trial = std::ranges::find_if(round, [&](const Trial& each) {
      return each.hosts[0] == own_host_ || each.hosts[1] == own_host_;
    });
    if (trial == round.end()) {
      open_probes(std::nullopt);
      return {};
    }
    const std::size_t side = trial->hosts[0] == own_host_ ? 0 : 1;
    const std::vector<Opening> openings = open_probes(settings_for(trial->rails[side]));
    try {
      join({openings[trial->hosts[0]], openings[trial->hosts[1]]});
      return measure_rail(probe_.value(), side, trial->rails[side]);
    } catch (const std::exception& error) {
      const std::vector<Host>& hosts = found_->hosts;
      return {
          name_members(error.what(), {hosts[trial->hosts[0]].name, hosts[trial->hosts[1]].name})};
    }
  }

  bool can_all_join() const {
    const auto is_cut_off = [](const Trial& trial) {
      return trial.lane() == "peer" && !trial.has_worked();
    };
    return std::ranges::all_of(found_->hosts, &Host::is_open) &&
           std::ranges::none_of(found_->trials, is_cut_off);
  }

  Agreement join_all() {
    const std::vector<Opening> openings =
        open_probes(own_host_ ? std::optional(Environment()) : std::nullopt);
    take_warnings();  // The survey has had these.
    Agreement own;
    try {
      if (own_host_) {
        join(openings);
        own = probe_.value().agreement();
        own.warnings = take_warnings();
      }
    } catch (const std::exception& error) {
      own.error = error.what();
    }

    const std::vector<Agreement> all = by_host(own);
    const auto failed =
        std::ranges::find_if(all, [](const Agreement& a) { return !a.error.empty(); });
    Agreement agreed = failed != all.end() ? *failed : all.front();
    std::vector<std::string> names;
    names.reserve(all.size());
    for (const Host& host : found_->hosts) names.push_back(host.name);
    agreed.error = name_members(agreed.error, names);
    // Only one member reports a lane that fails in a join.
    std::set<std::string> warnings;
    for (const Agreement& each : all) {
      for (const std::string& text : each.warnings) warnings.insert(name_members(text, names));
    }
    agreed.warnings.assign(warnings.begin(), warnings.end());
    return agreed;
  }

  Rendezvous* rendezvous_;
  Probe::Terms terms_;
  Examination* found_;
  std::optional<std::size_t> own_host_;  // If this rank is its first.
  // It stays open until the next step, since the other end may need its progress to finish.
  std::optional<Probe> probe_;
};

int report(const Options& options, const Examination& examination) {
  const Verdict verdict = judge(examination);
  if (options.rank == 0) {
    fmt::print("{}", options.json ? as_json(examination, verdict) : as_text(examination, verdict));
    static_cast<void>(std::fflush(stdout));
  }
  return verdict.problems.empty() ? 0 : 1;
}

}  // namespace

int run(const Options& options, const Socket& listener) {
  // The ranks must outwait one whose trial runs into its time-outs.
  client::RendezvousOptions meeting = options.rendezvous_options();
  meeting.timeout = std::max(meeting.timeout * 6, 30.0);

  Examination examination;
  std::optional<Rendezvous> rendezvous;
  try {
    collect_warnings();
    Examiner(rendezvous.emplace(meeting, listener), options.timeout, examination).examine();
  } catch (const std::exception& error) {
    if (options.rank != 0) throw;
    examination.interruption = error.what();
    return report(options, examination);
  }
  const int status = report(options, examination);
  // A launcher kills the other ranks when one fails, so none may leave before the report is out.
  rendezvous->while_waiting();
  rendezvous->barrier();
  return status;
}

}  // namespace sharp::bench::doctor
