#include "tools/aggregator/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "aggregation/text.hpp"

namespace sharp::aggregator {
namespace {

using aggregation::printable;
using nlohmann::json;
using SessionsOfGroup = std::map<std::uint32_t, const SessionReport*>;  // By team.
using GroupsOfJob = std::map<std::uint64_t, SessionsOfGroup>;

// A report has seven levels. Printing is recursive, so a much deeper one could overflow the stack.
constexpr int kMostDepth = 32;
constexpr std::size_t kMostHostsShown = 8;

double in_seconds(Duration time) {
  return static_cast<double>(std::chrono::round<std::chrono::milliseconds>(time).count()) / 1000;
}

json with_traffic(json object, const Traffic& traffic) {
  object["bytes_in"] = traffic.bytes_in;
  object["bytes_out"] = traffic.bytes_out;
  object["bytes_per_second"] = traffic.bytes_per_second;
  return object;
}

json json_of(const Stall& stall) {
  json hosts = json::array();
  for (const auto& [host, request] : stall.waits_for) {
    hosts.push_back({{"host", host},
                     {"connected", request.has_value()},
                     {"name", request ? json(host_name_of(*request)) : json()},
                     {"rank", request ? json(request->rank) : json()}});
  }
  return {{"sequence", stall.sequence},
          {"waited_seconds", in_seconds(stall.waited)},
          {"waits_for", hosts}};
}

json json_of(const SessionReport& session) {
  const Allotment& allotment = *session.allotment;
  return with_traffic({{"session", fmt::format("{:016x}", allotment.grant.session)},
                       {"team", allotment.first.team},
                       {"thread", allotment.thread},
                       {"transport", session.by_verbs ? "verbs" : "tcp"},
                       {"fragment_size", allotment.grant.fragment_size},
                       {"window", allotment.grant.window},
                       {"connected_hosts", session.connected_hosts},
                       {"memory_used", allotment.memory},
                       {"stalled", session.stall ? json_of(*session.stall) : json()}},
                      session.traffic);
}

json json_of(const GroupsOfJob& job) {
  json groups = json::array();
  Traffic traffic;
  std::size_t memory = 0;
  const Allotment* any = nullptr;
  for (const auto& [group, teams] : job) {
    json sessions = json::array();
    for (const auto& [team, session] : teams) {
      any = session->allotment.get();
      sessions.push_back(json_of(*session));
      traffic += session->traffic;
      memory += any->memory;
    }
    groups.push_back({{"group", fmt::format("{:016x}", group)},
                      {"hosts", any->first.hosts},
                      {"ranks", any->first.ranks},
                      {"sessions", sessions}});
  }
  return with_traffic(
      {{"job", fmt::format("{:08x}", any->job_label)}, {"memory_used", memory}, {"groups", groups}},
      traffic);
}

// The rest reads what came over the network.

std::string text_at(const json& object, const char* field) {
  const json& value = object.at(field);
  return printable(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string size_at(const json& object, const char* field) {
  auto size = object.at(field).get<double>();
  const char* unit = "B";
  for (const char* larger : {"KiB", "MiB", "GiB", "TiB", "PiB"}) {
    if (size < 1024) break;
    size /= 1024;
    unit = larger;
  }
  return fmt::format("{:.4g} {}", size, unit);
}

std::string describe_traffic(const json& object) {
  return fmt::format("{} in, {} out, now {}/s", size_at(object, "bytes_in"),
                     size_at(object, "bytes_out"), size_at(object, "bytes_per_second"));
}

std::string describe_stall(const json& stall) {
  const json& awaited = stall.at("waits_for");
  std::string hosts;
  for (std::size_t i = 0; i < std::min(awaited.size(), kMostHostsShown); ++i) {
    const json& host = awaited.at(i);
    hosts += i > 0 ? ", " : "";
    hosts += host.at("connected").get<bool>()
                 ? fmt::format("{} (rank {})", text_at(host, "name"), text_at(host, "rank"))
                 : fmt::format("host {} (not connected)", text_at(host, "host"));
  }
  if (awaited.size() > kMostHostsShown) {
    hosts += fmt::format(" and {} more", awaited.size() - kMostHostsShown);
  }
  return fmt::format("      call {} has waited {:.1f} s for {}\n", text_at(stall, "sequence"),
                     stall.at("waited_seconds").get<double>(), hosts);
}

std::string describe_group(const json& group) {
  std::string text = fmt::format("  group {}: {} ranks on {} hosts\n", text_at(group, "group"),
                                 text_at(group, "ranks"), text_at(group, "hosts"));
  for (const json& session : group.at("sessions")) {
    text += fmt::format("    team {}: {} connected, {}, window of {} x {}, {}\n",
                        text_at(session, "team"), text_at(session, "connected_hosts"),
                        text_at(session, "transport"), text_at(session, "window"),
                        size_at(session, "fragment_size"), describe_traffic(session));
    if (!session.at("stalled").is_null()) text += describe_stall(session.at("stalled"));
  }
  return text;
}

std::string describe_report(const json& report) {
  std::string text = fmt::format(
      "aggregator {}{}: up {:.0f} s, {} threads, {:.2f} CPU seconds, {}\n"
      "memory    {} of {}\n"
      "sessions  {} with {} connections; {} opened and {} hosts refused so far\n"
      "traffic   {}\n",
      text_at(report, "address"), report.at("draining").get<bool>() ? " (draining)" : "",
      report.at("uptime_seconds").get<double>(), text_at(report, "threads"),
      report.at("cpu_seconds").get<double>(),
      report.at("megabits") == 0 ? "a link of unknown speed"
                                 : text_at(report, "megabits") + " Mb/s",
      size_at(report, "memory_used"), size_at(report, "memory_limit"), text_at(report, "sessions"),
      text_at(report, "connections"), text_at(report, "sessions_opened"),
      text_at(report, "refusals"), describe_traffic(report));
  for (const json& job : report.at("jobs")) {
    text += fmt::format("\njob {}: {} of memory, {}\n", text_at(job, "job"),
                        size_at(job, "memory_used"), describe_traffic(job));
    for (const json& group : job.at("groups")) text += describe_group(group);
  }
  return text;
}

}  // namespace

std::string to_json(const Report& report) {
  std::map<aggregation::JobKey, GroupsOfJob> by_key;
  std::size_t connections = 0;
  for (const SessionReport& session : report.sessions) {
    const aggregation::Request& first = session.allotment->first;
    by_key[first.job][first.group][first.team] = &session;
    connections += session.connected_hosts;
  }
  // The order of the keys is not shown either.
  std::multimap<std::string, json> by_label;
  for (const auto& [key, groups] : by_key) {
    json job = json_of(groups);
    auto label = job["job"].get<std::string>();
    by_label.emplace(std::move(label), std::move(job));
  }
  json jobs = json::array();
  for (auto& [label, job] : by_label) jobs.push_back(std::move(job));

  return with_traffic({{"address", printable(report.address)},
                       {"version", fmt::format("{}.{}", SHARP_VERSION_MAJOR, SHARP_VERSION_MINOR)},
                       {"draining", report.usage.is_draining},
                       {"uptime_seconds", in_seconds(report.uptime)},
                       {"cpu_seconds", in_seconds(report.cpu_time)},
                       {"threads", report.threads},
                       {"megabits", report.megabits},
                       {"memory_used", report.usage.memory},
                       {"memory_limit", report.memory_limit},
                       {"sessions", report.usage.sessions},
                       {"connections", connections},
                       {"sessions_opened", report.usage.sessions_opened},
                       {"refusals", report.usage.refusals},
                       {"jobs", jobs}},
                      report.traffic)
      .dump();
}

std::string render_report(std::string_view json_text, bool as_json) {
  const auto limit_depth = [](int depth, json::parse_event_t /*event*/, json& /*value*/) {
    if (depth > kMostDepth) throw Error(Status::invalid, "sent a report that is nested too deeply");
    return true;
  };
  try {
    const json report = json::parse(json_text, limit_depth);
    return as_json ? report.dump(2, ' ', true) + '\n' : describe_report(report);
  } catch (const json::exception& failure) {
    throw Error(Status::invalid, "sent a report that cannot be read: {}",
                printable(failure.what()));
  }
}

}  // namespace sharp::aggregator
