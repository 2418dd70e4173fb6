#include "tools/bench/doctor/json.hpp"

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <span>
#include <string_view>

namespace sharp {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, topic, value, why)

namespace bench::doctor {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HostIdentity, key, name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rail, lane, port, is_used)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host, name, rank, is_open, findings, settings, warnings,
                                   problems, rails)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Opening, name, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, error, latency_us, bits_per_second, sent_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Agreement, error, lane, latency_us, bits_per_second, warnings)

namespace {

using nlohmann::json;

// Settings and host names need not be UTF-8.
std::string dump(const json& value, int indent) {
  return value.dump(indent, ' ', false, json::error_handler_t::replace);
}

json figures(double latency_us, double bits_per_second) {
  return {{"latency_us", latency_us}, {"bits_per_second", std::llround(bits_per_second)}};
}

json names_of(std::span<const std::size_t> some, const std::vector<Host>& hosts) {
  json names = json::array();
  for (const std::size_t host : some) names.push_back(hosts[host].name);
  return names;
}

json json_of(const std::vector<Remark>& remarks, const std::vector<Host>& hosts) {
  json list = json::array();
  for (const Remark& remark : remarks) {
    list.push_back({{"hosts", names_of(remark.hosts, hosts)}, {"text", remark.text}});
  }
  return list;
}

json json_of(const Trial& trial, const std::vector<Host>& hosts) {
  const Outcome& outcome = trial.outcome;
  json entry{
      {"hosts", names_of(trial.hosts, hosts)}, {"lane", trial.lane()}, {"ok", trial.has_worked()}};
  if (!trial.rails[0].port.empty()) {
    entry["ports"] = json::array({trial.rails[0].port, trial.rails[1].port});
  }
  if (trial.has_worked()) {
    entry.update(figures(outcome.latency_us, outcome.bits_per_second));
    entry["sent_bytes"] = outcome.sent_bytes;
  } else {
    entry["error"] = outcome.error;
  }
  return entry;
}

}  // namespace

std::string as_json(const Examination& examination, const Verdict& verdict) {
  const std::vector<Host>& hosts = examination.hosts;
  json report{{"ok", verdict.problems.empty()},
              {"problems", json_of(verdict.problems, hosts)},
              {"warnings", json_of(verdict.warnings, hosts)},
              {"hosts", json::array()},
              {"rails", json::array()},
              {"advice", verdict.advice}};
  for (const Host& host : hosts) {
    report["hosts"].push_back({{"name", host.name},
                               {"rank", host.rank},
                               {"findings", host.findings},
                               {"settings", host.settings}});
  }
  for (const Trial& trial : examination.trials) report["rails"].push_back(json_of(trial, hosts));
  if (const auto& agreed = examination.agreement; agreed && agreed->error.empty()) {
    report["link"] = {{"lane", agreed->lane},
                      {"assumed", figures(agreed->latency_us, agreed->bits_per_second)}};
  }
  if (const auto& measured = verdict.measured) {
    report["link"]["measured"] = figures(measured->latency_us, measured->bits_per_second);
  }
  return dump(report, 2) + '\n';
}

template <class Value>
std::vector<Value> allgather(client::Rendezvous& rendezvous, const Value& own) {
  const std::string text = dump(own, -1);
  std::vector<Value> all;
  for (const client::Blob& blob : rendezvous.allgather(std::as_bytes(std::span(text)))) {
    const std::string_view theirs(reinterpret_cast<const char*>(blob.data()), blob.size());
    all.push_back(json::parse(theirs).get<Value>());
  }
  return all;
}

template std::vector<HostIdentity> allgather(client::Rendezvous&, const HostIdentity&);
template std::vector<Host> allgather(client::Rendezvous&, const Host&);
template std::vector<Opening> allgather(client::Rendezvous&, const Opening&);
template std::vector<Outcome> allgather(client::Rendezvous&, const Outcome&);
template std::vector<Agreement> allgather(client::Rendezvous&, const Agreement&);

}  // namespace bench::doctor
}  // namespace sharp
