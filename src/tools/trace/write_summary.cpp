#include <fmt/ostream.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "tables.hpp"

namespace sharp::trace {
namespace {

using Json = nlohmann::ordered_json;

void print(const Table& table, std::ostream& out) {
  std::vector<std::vector<std::string>> rows{table.heads};
  rows.insert(rows.end(), table.rows.begin(), table.rows.end());
  std::vector<std::size_t> widths(table.heads.size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }

  fmt::print(out, "\n{}\n", table.title);
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += "  " + (table.alignments[i] == '<' ? row[i] + padding : padding + row[i]);
    }
    fmt::print(out, "{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
  if (!table.foot.empty()) fmt::print(out, "  {} --json has all.\n", table.foot);
}

Json json_of(const Histogram& latency) {
  return {{"p50", latency.percentile(50)},
          {"p90", latency.percentile(90)},
          {"p99", latency.percentile(99)},
          {"max", latency.most()},
          {"total", latency.sum()}};
}

Json json_of(const Times& times) {
  return {{"computation", times.computation},
          {"collectives", times.collectives},
          {"other_mpi", times.other_mpi},
          {"total", times.total()}};
}

Json json_of(const Flow& flow) {
  return {{"transfers", flow.transfers}, {"bytes", flow.bytes}};
}

Json json_of(const Calls& calls, Json labels = Json::object()) {
  labels.update({{"calls", calls.calls},
                 {"bytes", calls.bytes},
                 {"failed", calls.failed},
                 {"unfinished", calls.unfinished},
                 {"latency_ns", json_of(calls.latency)}});
  return labels;
}

Json json_of(const Transfers& transfers) {
  Json json = json_of(transfers.both());
  json.update({{"sent", json_of(transfers.sent)},
               {"received", json_of(transfers.received)},
               {"failed", transfers.failed},
               {"unfinished", transfers.unfinished},
               {"latency_ns", json_of(transfers.latency)}});
  return json;
}

Json json_of_ranks(const Job& job, const Summary& summary) {
  Json ranks = Json::array();
  for (const auto& [rank, row] : summary.ranks) {
    const Process& process = *job.find_rank(rank)->process;
    Json& json = ranks.emplace_back(
        json_of(row, {{"rank", rank}, {"host", process.host}, {"pid", process.header().pid}}));
    json.update({{"sent", json_of(row.sent)},
                 {"received", json_of(row.received)},
                 {"came_last", row.blame.times_last},
                 {"kept_waiting_ns", row.blame.kept_waiting},
                 {"time_ns", json_of(row.times)}});
  }
  return ranks;
}

Json json_of_mpi(const Summary& summary) {
  Json mpi = Json::object();
  for (const auto& [name, row] : summary.mpi) {
    Json callers = Json::array();
    for (const auto& [site, calls] : row.callers) {
      callers.push_back(json_of(calls, {{"called_from", site}}));
    }
    mpi[name] = json_of(row);
    mpi[name].update({{"collective_calls", row.collective_calls}, {"callers", callers}});
  }
  return mpi;
}

Json json_of_aggregators(const Summary& summary) {
  Json aggregators = Json::object();
  const auto whole = static_cast<double>(std::max<std::uint64_t>(summary.sent_on_network(), 1));
  for (const auto& [address, row] : summary.aggregators) {
    Json& json = aggregators[address] = json_of(row.transfers);
    json.update({{"share", static_cast<double>(row.transfers.sent.bytes) / whole},
                 {"sessions", row.sessions.size()},
                 {"refusals", row.refusals}});
    if (row.process == nullptr) continue;
    json.update({{"host", row.process->host}, {"pid", row.process->header().pid}});
  }
  return aggregators;
}

}  // namespace

void write_summary(const Job& job, std::ostream& out) {
  const Summary summary(job);
  for (const std::string& line : overview(job, summary)) fmt::print(out, "{}\n", line);
  for (const Table& table : make_tables(job, summary)) print(table, out);
  if (const Table callers = by_caller(summary); !callers.rows.empty()) print(callers, out);
}

void write_summary_json(const Job& job, std::ostream& out) {
  const Summary summary(job);
  Json collectives = Json::object();
  for (const auto& [collective, calls] : summary.collectives) {
    collectives[collective_name(collective)] = json_of(calls);
  }
  Json sizes = Json::array();
  for (const auto& [key, row] : summary.sizes) {
    sizes.push_back(json_of(row, {{"collective", collective_name(key.first)},
                                  {"up_to_bytes", class_limit(key.second)},
                                  {"algorithms", row.algorithms}}));
  }
  Json lanes = Json::object();
  for (const auto& [lane, transfers] : summary.lanes) lanes[lane_name(lane)] = json_of(transfers);
  Json callers = Json::array();
  for (const auto& [key, calls] : summary.callers) {
    callers.push_back(
        json_of(calls, {{"collective", collective_name(key.first)}, {"called_from", key.second}}));
  }

  const Summary::Events& events = summary.events;
  const Json json{
      {"program", job.program()},
      {"size", job.size()},
      {"records", summary.records},
      {"dropped", job.dropped()},
      {"duration_ns", job.working_period().length()},
      {"clock_error_ns", job.alignment().error},
      {"time_ns", json_of(summary.times)},
      {"collectives", collectives},
      {"mpi", json_of_mpi(summary)},
      {"sizes", sizes},
      {"lanes", lanes},
      {"point_to_point", json_of(summary.point_to_point)},
      {"aggregators", json_of_aggregators(summary)},
      {"ranks", json_of_ranks(job, summary)},
      {"stragglers", summary.stragglers()},
      {"callers", callers},
      {"joins", {{"count", events.joins}, {"failed", events.failed_joins}}},
      {"connections",
       {{"count", events.connections},
        {"evicted", events.evicted_connections},
        {"failed", events.failed_connections}}},
      {"registrations", {{"count", events.registrations}, {"bytes", events.registered_bytes}}},
      {"notes", job.notes()}};
  out << json.dump(2) << '\n';
}

}  // namespace sharp::trace
