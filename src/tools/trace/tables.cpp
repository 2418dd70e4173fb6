#include "tables.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace sharp::trace {
namespace {

using Cells = std::vector<std::string>;

Cells operator+(Cells left, const Cells& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

Cells latency_cells(const Histogram& latency) {
  if (latency.count() == 0) return Cells(4, "-");
  return {format_duration(latency.percentile(50)), format_duration(latency.percentile(90)),
          format_duration(latency.percentile(99)), format_duration(latency.most())};
}

Cells latency_heads() {
  return {"p50", "p90", "p99", "max"};
}

Cells call_heads() {
  return Cells{"calls", "bytes", "time"} + latency_heads();
}

Cells call_cells(const Calls& calls) {
  return Cells{std::to_string(calls.calls), format_bytes(calls.bytes),
               format_duration(calls.latency.sum())} +
         latency_cells(calls.latency);
}

Table by_collective(const Summary& summary) {
  Table table{"By collective", Cells{"collective"} + call_heads() + Cells{"failed", "unfinished"},
              "<>>>>>>>>>"};
  for (const auto& [collective, calls] : summary.collectives) {
    table.rows.push_back(Cells{collective_name(collective)} + call_cells(calls) +
                         Cells{std::to_string(calls.failed), std::to_string(calls.unfinished)});
  }
  return table;
}

Table by_size(const Summary& summary) {
  Table table{"By size", Cells{"collective", "up to"} + call_heads() + Cells{"algorithm"},
              "<>>>>>>>><"};
  for (const auto& [key, row] : summary.sizes) {
    table.rows.push_back(Cells{collective_name(key.first), format_bytes(class_limit(key.second))} +
                         call_cells(row) +
                         Cells{one_line(fmt::format("{}", fmt::join(row.algorithms, ", ")))});
  }
  return table;
}

Table by_lane(const Summary& summary) {
  Table table{"By lane",
              Cells{"lane", "sends", "sent", "receives", "received"} + latency_heads() +
                  Cells{"failed", "unfinished"},
              "<>>>>>>>>>>"};
  const auto add = [&](const std::string& name, const Transfers& lane) {
    if (lane.both().transfers + lane.failed + lane.unfinished == 0) return;
    table.rows.push_back(
        Cells{name, std::to_string(lane.sent.transfers), format_bytes(lane.sent.bytes),
              std::to_string(lane.received.transfers), format_bytes(lane.received.bytes)} +
        latency_cells(lane.latency) +
        Cells{std::to_string(lane.failed), std::to_string(lane.unfinished)});
  };
  for (const auto& [lane, transfers] : summary.lanes) add(lane_name(lane), transfers);
  add("point to point", summary.point_to_point);
  return table;
}

Table by_rank(const Job& job, const Summary& summary) {
  constexpr std::size_t kMost = 32;
  Table table{
      "By rank",
      Cells{"rank", "host"} + call_heads() + Cells{"sent", "received", "came last", "kept waiting"},
      "><>>>>>>>>>>>"};
  std::vector<Rank> shown;
  for (const auto& [rank, row] : summary.ranks) shown.push_back(rank);
  if (shown.size() > kMost) {
    std::ranges::stable_sort(shown, std::greater(),
                             [&](Rank rank) { return summary.ranks.at(rank).blame.kept_waiting; });
    table.foot = fmt::format("These are the {} of {} ranks that kept the others waiting longest.",
                             kMost, shown.size());
    shown.resize(kMost);
  }
  for (const Rank rank : shown) {
    const Summary::RankRow& row = summary.ranks.at(rank);
    table.rows.push_back(
        Cells{std::to_string(rank), job.find_rank(rank)->process->host} + call_cells(row) +
        Cells{format_bytes(row.sent.bytes), format_bytes(row.received.bytes),
              std::to_string(row.blame.times_last), format_duration(row.blame.kept_waiting)});
  }
  return table;
}

Table by_caller(const Summary& summary) {
  constexpr std::size_t kMost = 20;
  Table table{"By caller", Cells{"collective"} + call_heads() + Cells{"called from"}, "<>>>>>>><"};
  std::multimap<std::uint64_t, Cells, std::greater<>> by_time;
  for (const auto& [key, calls] : summary.callers) {
    by_time.emplace(calls.latency.sum(),
                    Cells{collective_name(key.first)} + call_cells(calls) + Cells{key.second});
  }
  for (auto& [time, cells] : by_time) {
    if (table.rows.size() < kMost) table.rows.push_back(std::move(cells));
  }
  if (by_time.size() > kMost) {
    table.foot =
        fmt::format("These are the {} of {} callers that took longest.", kMost, by_time.size());
  }
  return table;
}

}  // namespace

std::vector<std::string> overview(const Job& job, const Summary& summary) {
  std::set<std::string> hosts;
  for (const Process& process : job.processes()) hosts.insert(process.host);
  const bool is_running = std::ranges::any_of(job.processes(), &Process::is_alive);
  std::vector<std::string> lines{fmt::format(
      "{}: {} on {}, {} over {}{}.", job.processes().front().program, counted(job.size(), "rank"),
      counted(hosts.size(), "host"), counted(summary.records, "record"),
      format_duration(job.working_period().length()), is_running ? ", still running" : "")};

  const Summary::Events& events = summary.events;
  lines.push_back(fmt::format(
      "{} ({} failed), {} ({} evicted, {} failed), {} of {}.", counted(events.joins, "join"),
      events.failed_joins, counted(events.connections, "connection"), events.evicted_connections,
      events.failed_connections, counted(events.registrations, "registration"),
      format_bytes(events.registered_bytes)));
  if (job.alignment().clocks > job.alignment().unaligned + 1) {
    lines.push_back(fmt::format("Joins aligned the clocks to within {}.",
                                format_duration(job.alignment().error)));
  }
  if (const std::vector<Rank> worst = summary.stragglers(); !worst.empty()) {
    const Summary::RankRow& row = summary.ranks.at(worst.front());
    lines.push_back(fmt::format(
        "The others waited longest for rank {}: {} in all. It came last in {} of its {}.",
        worst.front(), format_duration(row.blame.kept_waiting), row.blame.times_last,
        counted(row.calls, "call")));
  }
  return lines;
}

std::vector<Table> make_tables(const Job& job, const Summary& summary) {
  std::vector<Table> tables{by_collective(summary), by_size(summary), by_lane(summary),
                            by_rank(job, summary), by_caller(summary)};
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

}  // namespace sharp::trace
