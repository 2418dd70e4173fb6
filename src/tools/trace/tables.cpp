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

// Of many ranks it gives those with the greatest `measure`, and says so in the table's foot.
std::vector<Rank> choose_ranks(const Summary& summary, auto measure, std::string_view how,
                               Table& table) {
  constexpr std::size_t kMost = 32;
  std::vector<Rank> shown;
  for (const auto& [rank, row] : summary.ranks) shown.push_back(rank);
  if (shown.size() <= kMost) return shown;
  std::ranges::stable_sort(shown, std::greater(),
                           [&](Rank rank) { return measure(summary.ranks.at(rank)); });
  table.foot = fmt::format("These are the {} of {} ranks that {}.", kMost, shown.size(), how);
  shown.resize(kMost);
  return shown;
}

Table by_activity(const Summary& summary) {
  Table table{
      "Time", {"rank", "computation", "", "collectives", "", "other MPI", "", "total"}, ">>>>>>>>"};
  const auto add = [&](std::string name, const Times& times) {
    Cells& cells = table.rows.emplace_back(Cells{std::move(name)});
    for (const std::uint64_t part : {times.computation, times.collectives, times.other_mpi}) {
      cells = cells + Cells{format_duration(part), format_share(part, times.total())};
    }
    cells.push_back(format_duration(times.total()));
  };
  if (summary.times.total() == 0) return table;
  add("all", summary.times);
  const auto computation = [](const Summary::RankRow& row) { return row.times.computation; };
  for (const Rank rank : choose_ranks(summary, computation, "computed longest", table)) {
    add(std::to_string(rank), summary.ranks.at(rank).times);
  }
  return table;
}

Table by_mpi_call(const Summary& summary) {
  Table table{"By call that MPI ran", Cells{"call"} + call_heads() + Cells{"failed", "unfinished"},
              "<>>>>>>>>>"};
  for (const auto& [name, calls] : summary.mpi) {
    table.rows.push_back(Cells{name} + call_cells(calls) +
                         Cells{std::to_string(calls.failed), std::to_string(calls.unfinished)});
  }
  return table;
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

Table by_aggregator(const Summary& summary) {
  Table table{
      "By aggregator",
      Cells{"aggregator", "traced as", "sessions", "refusals", "operands", "share", "results"} +
          latency_heads() + Cells{"failed", "unfinished"},
      "<<>>>>>>>>>>>"};
  for (const auto& [address, row] : summary.aggregators) {
    const Transfers& carried = row.transfers;
    table.rows.push_back(Cells{address, row.process != nullptr ? row.process->label() : "-",
                               std::to_string(row.sessions.size()), std::to_string(row.refusals),
                               format_bytes(carried.sent.bytes),
                               format_share(carried.sent.bytes, summary.sent_on_network()),
                               format_bytes(carried.received.bytes)} +
                         latency_cells(carried.latency) +
                         Cells{std::to_string(carried.failed), std::to_string(carried.unfinished)});
  }
  return table;
}

Table by_rank(const Job& job, const Summary& summary) {
  Table table{
      "By rank",
      Cells{"rank", "host"} + call_heads() + Cells{"sent", "received", "came last", "kept waiting"},
      "><>>>>>>>>>>>"};
  const auto blame = [](const Summary::RankRow& row) { return row.blame.kept_waiting; };
  for (const Rank rank : choose_ranks(summary, blame, "kept the others waiting longest", table)) {
    const Summary::RankRow& row = summary.ranks.at(rank);
    table.rows.push_back(
        Cells{std::to_string(rank), job.find_rank(rank)->process->host} + call_cells(row) +
        Cells{format_bytes(row.sent.bytes), format_bytes(row.received.bytes),
              std::to_string(row.blame.times_last), format_duration(row.blame.kept_waiting)});
  }
  return table;
}

struct CallSite {
  std::string call;
  const Calls* calls;
  std::string caller;
};

// The dearest first.
std::vector<CallSite> by_time(std::vector<CallSite> sites) {
  std::ranges::stable_sort(sites, std::greater(),
                           [](const CallSite& site) { return site.calls->blocked; });
  return sites;
}

std::vector<CallSite> call_sites(const Summary& summary) {
  std::vector<CallSite> sites;
  sites.reserve(summary.callers.size());
  for (const auto& [key, calls] : summary.callers) {
    sites.push_back({collective_name(key.first), &calls, key.second});
  }
  for (const auto& [name, row] : summary.mpi) {
    for (const auto& [caller, calls] : row.callers) sites.push_back({name, &calls, caller});
  }
  return by_time(std::move(sites));
}

std::vector<CallSite> calls_without_sites(const Summary& summary) {
  std::vector<CallSite> sites;
  sites.reserve(summary.collectives.size() + summary.mpi.size());
  for (const auto& [collective, calls] : summary.collectives) {
    sites.push_back({collective_name(collective), &calls, {}});
  }
  for (const auto& [name, calls] : summary.mpi) sites.push_back({name, &calls, {}});
  return by_time(std::move(sites));
}

}  // namespace

Table by_caller(const Summary& summary) {
  constexpr std::size_t kMost = 20;
  Table table{"By caller", Cells{"call"} + call_heads() + Cells{"called from"}, "<>>>>>>><"};
  std::vector<CallSite> sites = call_sites(summary);
  if (sites.size() > kMost) {
    table.foot =
        fmt::format("These are the {} of {} callers that took longest.", kMost, sites.size());
    sites.resize(kMost);
  }
  for (const auto& [call, calls, caller] : sites) {
    table.rows.push_back(Cells{call} + call_cells(*calls) + Cells{caller});
  }
  return table;
}

Table dearest_call_sites(const Summary& summary) {
  constexpr std::size_t kMost = 10;
  Table table{"Dearest call sites",
              {"call", "time", "of the run", "calls", "p50", "called from"},
              "<>>>><",
              {},
              "Summed over the ranks. The time of a non-blocking collective is under the call that "
              "waits for it."};
  std::vector<CallSite> sites = call_sites(summary);
  if (sites.empty()) {
    sites = calls_without_sites(summary);
    table.title = "Dearest calls";
    table.heads.back().clear();
    table.foot += " Run the job with FI_SHARP_TRACE_STACKS=1 to see their call sites.";
  }
  sites.resize(std::min(sites.size(), kMost));
  for (const auto& [call, calls, caller] : sites) {
    const std::uint64_t time = calls->blocked;
    table.rows.push_back({call, format_duration(time), format_share(time, summary.times.total()),
                          std::to_string(calls->calls), latency_cells(calls->latency).front(),
                          caller});
  }
  return table;
}

std::vector<std::string> overview(const Job& job, const Summary& summary) {
  if (job.processes().empty()) {
    return {fmt::format("{} and no rank: {}, with {} of operands from all jobs.",
                        counted(summary.aggregators.size(), "aggregator"),
                        counted(summary.records, "record"),
                        format_bytes(summary.sent_to_aggregators()))};
  }
  std::set<std::string> hosts;
  for (const Process& process : job.processes()) hosts.insert(process.host);
  const bool is_running = std::ranges::any_of(job.processes(), &Process::is_alive);
  std::vector<std::string> lines{fmt::format(
      "{}: {} on {}, {} over {}{}.", job.program(), counted(job.size(), "rank"),
      counted(hosts.size(), "host"), counted(summary.records, "record"),
      format_duration(job.working_period().length()), is_running ? ", still running" : "")};

  if (const Times& times = summary.times; times.total() > 0) {
    lines.push_back(fmt::format(
        "The ranks spent {} of their time in computation, {} in collectives and {} in other MPI{}.",
        format_share(times.computation, times.total()),
        format_share(times.collectives, times.total()),
        format_share(times.other_mpi, times.total()),
        job.dropped() > 0 ? ", since the last record that each dropped" : ""));
  }
  if (!summary.aggregators.empty()) {
    lines.push_back(
        fmt::format("Of the {} that collectives sent on the network, {} went to {}.",
                    format_bytes(summary.sent_on_network()),
                    format_share(summary.sent_to_aggregators(), summary.sent_on_network()),
                    counted(summary.aggregators.size(), "aggregator")));
  }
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
  std::vector<Table> tables{by_activity(summary), by_collective(summary), by_mpi_call(summary),
                            by_size(summary),     by_lane(summary),       by_aggregator(summary),
                            by_rank(job, summary)};
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

}  // namespace sharp::trace
