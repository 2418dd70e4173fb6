#include <fmt/format.h>

#include <string_view>

#include "commands.hpp"
#include "row.hpp"

namespace sharp::trace {
namespace {

void add_field(std::string& line, std::string_view text) {
  line += ',';
  // A spreadsheet would take text that starts with one of these for a formula.
  const bool needs_guard = text.find_first_of("=+-@") == text.find_first_not_of(" \n") &&
                           text.find_first_of("=+-@") != std::string_view::npos;
  if (!needs_guard && text.find_first_of(",\";\n") == std::string_view::npos) {
    line += text;
    return;
  }
  line += needs_guard ? "\"'" : "\"";
  for (const char c : text) line.append(c == '"' ? 2 : 1, c);
  line += '"';
}

void add_field(std::string& line, const std::optional<std::uint64_t>& number) {
  line += ',';
  if (number) line += std::to_string(*number);
}

}  // namespace

void write_csv(const Job& job, std::ostream& out) {
  std::string line = "type,rank,host,begin_ns,end_ns,status";
  Row{}.for_each_detail([&](std::string_view name, const auto&) { add_field(line, name); });
  out << line << '\n';

  const std::uint64_t zero = job.started();
  const auto write = [&](const Record& record, const Origin& origin) {
    const std::optional<Row> row = Row::of(record, origin, job);
    if (!row) return;
    const std::uint64_t begin = std::max(origin.process->job_time(record.begin), zero) - zero;
    line = row->type;
    add_field(line, origin.process->is_aggregator ? "" : std::to_string(origin.endpoint->rank));
    add_field(line, origin.process->host);
    add_field(line, begin);
    add_field(line, is_open(record) ? std::nullopt : std::optional(begin + duration(record)));
    add_field(line, sharp_trace_status_name(record.status));
    row->for_each_detail([&](std::string_view, const auto& value) { add_field(line, value); });
    out << line << '\n';
  };
  job.for_each_record(write);
  job.for_each_aggregator_record(write);
}

}  // namespace sharp::trace
