// One page with no scripts and nothing to fetch, so that it can be mailed or attached to a ticket.

#include <fmt/ostream.h>

#include <algorithm>
#include <span>

#include "commands.hpp"
#include "diagnosis.hpp"
#include "pictures.hpp"
#include "tables.hpp"

namespace sharp::trace {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1140px; margin: 24px auto; padding: 0 20px }
h1 { font-size: 24px; margin: 0 0 6px; overflow-wrap: anywhere }
h2 { font-size: 17px; margin: 26px 0 2px }
p { margin: 2px 0 }
.hint { color: #566070; font-size: 13px; margin-bottom: 10px }
.alert { border-left: 4px solid #d1495b; background: #fcf1f2; padding: 8px 14px; margin: 12px 0; overflow-wrap: anywhere }
.note { border-color: #d99a1e; background: #fdf7e9 }
.alert ul { margin: 4px 0; padding-left: 20px }
.pair { display: flex; flex-wrap: wrap; gap: 0 32px }
.pair > section { flex: 1 1 480px; min-width: 0 }
.scroll { overflow-x: auto }
svg { max-width: 100%; font-size: 12px; shape-rendering: crispEdges }
text { fill: #3a4452; dominant-baseline: central; pointer-events: none }
.middle { text-anchor: middle } .end { text-anchor: end } .light { fill: #fff }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 10px; text-align: right; border-bottom: 1px solid #e3e8ee; white-space: nowrap }
.left { text-align: left }
</style>
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : text) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    html += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return html;
}

void print_findings(const std::vector<Finding>& findings, std::ostream& out) {
  constexpr std::size_t kMost = 8;
  for (const Finding& finding : std::span(findings).first(std::min(findings.size(), kMost))) {
    fmt::print(out, "<div class=alert><b>{}</b><ul>", escaped(finding.headline));
    const std::size_t shown = std::min(finding.statements.size(), kMost);
    for (const Statement& statement : std::span(finding.statements).first(shown)) {
      fmt::print(out, "<li>{}", escaped(statement.text));
    }
    if (shown < finding.statements.size()) {
      out << "<li><code>sharp-trace diagnose</code> says more.";
    }
    out << "</ul></div>\n";
  }
}

void print_figure(std::string_view title, std::string_view hint, const std::string& svg,
                  std::ostream& out) {
  fmt::print(out, "<section><h2>{}</h2><p class=hint>{}</p>{}</section>\n", title, hint, svg);
}

std::string binning(const Job& job, std::string_view what) {
  const RankAxis axis(job.size());
  return axis.per_bin() == 1 ? "" : fmt::format(" Each {} {} ranks.", what, axis.per_bin());
}

void print_sizes(const Summary& summary, std::ostream& out) {
  std::map<std::uint8_t, SizeCounts> calls;
  for (const auto& [key, row] : summary.sizes) {
    if (summary.collectives.at(key.first).bytes > 0) calls[key.first][key.second] = row.calls;
  }
  out << "<div class=pair>";
  for (const auto& [collective, counts] : calls) {
    print_figure("Sizes of " + collective_name(collective), "Calls of up to each size.",
                 draw_sizes(counts), out);
  }
  const auto print_messages = [&](const std::string& title, const Transfers& transfers) {
    if (transfers.sent.transfers == 0) return;
    print_figure(title, "Messages sent of up to each size.", draw_sizes(transfers.sizes_sent), out);
  };
  for (const auto& [lane, transfers] : summary.lanes) {
    print_messages("Sizes on " + lane_name(lane), transfers);
  }
  print_messages("Sizes point to point", summary.point_to_point);
  out << "</div>\n";
}

void print_table(const Table& table, std::ostream& out) {
  const auto print_row = [&](const std::vector<std::string>& cells, std::string_view tag) {
    out << "<tr>";
    for (std::size_t i = 0; i < cells.size(); ++i) {
      fmt::print(out, "<{}{}>{}", tag, table.alignments[i] == '<' ? " class=left" : "",
                 escaped(cells[i]));
    }
    out << '\n';
  };
  fmt::print(out, "<h2>{}</h2><p class=hint>{}</p><div class=scroll><table>\n", table.title,
             table.foot);
  print_row(table.heads, "th");
  for (const auto& row : table.rows) print_row(row, "td");
  out << "</table></div>\n";
}

void print_ranks(const Job& job, const Summary& summary, const ActivityMap& activity,
                 const TrafficMatrix& traffic, std::ostream& out) {
  print_figure("Where the time went",
               "Computation is all the time outside the recorded calls." + binning(job, "row sums"),
               draw_time_split(summary, RankAxis(job.size())), out);
  if (const Table dearest = dearest_call_sites(summary); !dearest.rows.empty()) {
    print_table(dearest, out);
  }
  print_figure("Timeline",
               "Time spent in collectives and MPI. A pale row among dark ones is a rank that the "
               "others wait for." +
                   binning(job, "row shows the least busy of"),
               activity.draw(), out);
  out << "<div class=pair>";
  print_figure("Traffic matrix",
               "Bytes that the provider sent between ranks, on a logarithmic scale." +
                   binning(job, "row and column covers"),
               traffic.draw(), out);
  print_figure("Stragglers",
               summary.stragglers().empty() ? "No rank kept another waiting."
                                            : "How long the others waited, on average, for the "
                                              "last to call; summed over the collectives.",
               draw_stragglers(summary), out);
  out << "</div>\n";
}

}  // namespace

void write_report(Job& job, std::ostream& out) {
  const std::vector<Finding> findings = diagnose(job);
  TrafficMatrix traffic(job);
  ActivityMap activity(job);
  const Summary summary(job, [&](const Record& record, const Origin& origin) {
    traffic.add(record, origin);
    activity.add(record, origin);
  });

  fmt::print(out, "{0}<title>Trace of {1}</title>\n<h1>Trace of {1}</h1>\n", kHead,
             escaped(job.program()));
  for (const std::string& line : overview(job, summary)) {
    fmt::print(out, "<p>{}</p>\n", escaped(line));
  }
  for (const std::string& note : job.notes()) {
    fmt::print(out, "<p class='alert note'>Note: {}.</p>\n", escaped(note));
  }
  print_findings(findings, out);

  if (!job.processes().empty()) print_ranks(job, summary, activity, traffic, out);
  print_sizes(summary, out);
  for (const Table& table : make_tables(job, summary)) print_table(table, out);
  if (const Table callers = by_caller(summary); !callers.rows.empty()) print_table(callers, out);
  out << "</html>\n";
}

}  // namespace sharp::trace
