#include "tools/bench/doctor/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

namespace sharp::bench::doctor {
namespace {

using Cells = std::vector<std::string>;
using HostList = std::vector<std::size_t>;

// An unusually long cell shifts the rest of its own row, and not the whole column.
std::string aligned(const std::vector<Cells>& rows) {
  constexpr std::size_t kWidest = 36;
  std::map<std::size_t, std::size_t> widths;
  for (const Cells& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (row[i].size() <= kWidest) widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const Cells& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

// Such as "all", "all but h3" or "h1,h2,h5 and 4 more".
std::string name_hosts(const std::vector<Host>& hosts, const HostList& some) {
  constexpr std::size_t kMostNames = 3;
  if (some.size() == hosts.size()) return "all";
  const std::size_t others = hosts.size() - some.size();
  const bool names_others = others < some.size() && others <= kMostNames;
  Cells names;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    if (std::ranges::binary_search(some, host) != names_others) names.push_back(hosts[host].name);
  }
  const std::size_t unnamed = names.size() - std::min(names.size(), kMostNames);
  names.resize(names.size() - unnamed);
  return fmt::format("{}{}{}", names_others ? "all but " : "", fmt::join(names, ","),
                     unnamed > 0 ? fmt::format(" and {} more", unnamed) : "");
}

// Replaces with a star what tells the hosts of one subnet apart: the last byte and the port of an
// IPv4 address, the last half of an IPv6 address or GID, and a LID.
std::string mask_address(std::string_view word, std::string_view before) {
  if (std::ranges::count(word, '.') == 3) {
    return fmt::format("{}*", word.substr(0, word.rfind('.') + 1));
  }
  if (std::ranges::count(word, ':') >= 2) {
    std::size_t end = 0;
    for (int group = 0; group < 4 && word.find(':', end) != std::string_view::npos; ++group) {
      end = word.find(':', end) + 1;
      if (end >= 2 && word[end - 2] == ':') break;
    }
    return fmt::format("{}*", word.substr(0, end));
  }
  const bool is_port = before.ends_with("*]") && word.starts_with(':');
  return std::string(is_port ? ":*" : (before.ends_with("LID ") ? "*" : word));
}

std::string mask_addresses(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef:.";
  std::string masked;
  while (!text.empty()) {
    const std::size_t size = std::min(text.find_first_not_of(kDigits), text.size());
    masked += size == 0 ? std::string(1, text[0]) : mask_address(text.substr(0, size), masked);
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return masked;
}

// A finding that some hosts share, but for their addresses.
struct Line {
  Finding masked;
  Finding shown;
  HostList hosts;
};

bool is_same_finding(const Finding& a, const Finding& b) {
  return a.topic == b.topic && a.value == b.value && a.why == b.why;
}

void merge(std::vector<Line>& lines, std::size_t host, const Finding& finding) {
  const Finding masked{finding.topic, mask_addresses(finding.value), mask_addresses(finding.why)};
  const auto same = std::ranges::find_if(lines, [&](const Line& line) {
    return is_same_finding(line.masked, masked) && line.hosts.back() != host;
  });
  if (same != lines.end()) {
    same->hosts.push_back(host);
    if (!is_same_finding(same->shown, finding)) same->shown = masked;
    return;
  }
  const auto last = std::find_if(lines.rbegin(), lines.rend(), [&](const Line& line) {
    return line.masked.topic == finding.topic;
  });
  lines.insert(last == lines.rend() ? lines.end() : last.base(), {masked, finding, {host}});
}

std::string list_findings(const std::vector<Host>& hosts) {
  std::vector<Line> lines;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    for (const Finding& finding : hosts[host].findings) merge(lines, host, finding);
    for (const auto& [name, value] : hosts[host].settings) {
      // It is the host's name.
      if (name != "FI_SHARP_HOST_ID") {
        merge(lines, host, {"setting", fmt::format("{}={}", name, value), ""});
      }
    }
  }
  std::vector<Cells> rows;
  for (const Line& line : lines) {
    Cells& row = rows.emplace_back(Cells{line.shown.topic, line.shown.value, line.shown.why});
    if (hosts.size() > 1) row.insert(row.begin() + 1, name_hosts(hosts, line.hosts));
  }
  return aligned(rows);
}

std::string title_of(const Trial& trial) {
  if (trial.is_striped()) return "chosen ports";
  if (trial.lane() == "peer") return "inner provider";
  if (trial.rails[0].port.empty()) return trial.lane();
  const auto [first, second] = std::minmax(trial.rails[0].port, trial.rails[1].port);
  return first == second ? first : fmt::format("{} to {}", first, second);
}

// The trials that have failed are counted here, and the problems say why.
std::string list_rails(const Examination& examination) {
  Cells titles;
  std::map<std::string, std::vector<const Trial*>> by_title;
  for (const Trial& trial : examination.trials) {
    if (!by_title.contains(title_of(trial))) titles.push_back(title_of(trial));
    by_title[title_of(trial)].push_back(&trial);
  }

  std::vector<Cells> rows{{"# Rail", "Pairs reached", "Latency", "Rate", "Slowest pair"}};
  for (const std::string& title : titles) {
    std::vector<const Trial*>& trials = by_title[title];
    const std::size_t failed =
        std::erase_if(trials, [](const Trial* t) { return !t->has_worked(); });
    Cells& row = rows.emplace_back(
        Cells{title, fmt::format("{} of {}", trials.size(), trials.size() + failed)});
    if (trials.empty()) continue;
    const Outcome typical = median_of(trials);
    const Trial& slowest = *std::ranges::min(
        trials, {}, [](const Trial* trial) { return trial->outcome.bits_per_second; });
    row.insert(row.end(), {format_latency(typical.latency_us), format_rate(typical.bits_per_second),
                           fmt::format("{} and {}, {}", examination.hosts[slowest.hosts[0]].name,
                                       examination.hosts[slowest.hosts[1]].name,
                                       format_rate(slowest.outcome.bits_per_second))});
  }
  return aligned(rows);
}

std::string describe_link(const Agreement& agreed, const Verdict& verdict) {
  std::string text = fmt::format(
      "Between hosts a group takes the {} lane, and plans for {} and {}.\n", agreed.lane,
      format_rate(agreed.bits_per_second), format_latency(agreed.latency_us));
  if (verdict.advice.empty()) return text;
  text += "That is far from what was measured. On all ranks, set:\n";
  for (const auto& [name, value] : verdict.advice) text += fmt::format("  {}={}\n", name, value);
  return text;
}

std::string list_remarks(const char* kind, const std::vector<Remark>& remarks,
                         const std::vector<Host>& hosts) {
  std::string text;
  for (const Remark& remark : remarks) {
    const bool names_hosts = hosts.size() > 1 && !remark.hosts.empty();
    text += fmt::format("{}{}: {}\n", kind,
                        names_hosts ? " on " + name_hosts(hosts, remark.hosts) : "", remark.text);
  }
  return text;
}

}  // namespace

std::string as_text(const Examination& examination, const Verdict& verdict) {
  const std::vector<Host>& hosts = examination.hosts;
  Cells sections;
  if (!hosts.empty()) {
    const std::string where =
        hosts.size() == 1 ? hosts[0].name : fmt::format("{} hosts", hosts.size());
    sections.push_back(fmt::format("# sharp on {}\n{}", where, list_findings(hosts)));
  }
  if (!examination.trials.empty()) sections.push_back(list_rails(examination));
  if (examination.agreement && examination.agreement->error.empty()) {
    sections.push_back(describe_link(*examination.agreement, verdict));
  }
  sections.push_back(list_remarks("Warning", verdict.warnings, hosts) +
                     list_remarks("PROBLEM", verdict.problems, hosts) +
                     (verdict.problems.empty() ? "No problem was found.\n" : ""));
  return fmt::format("{}", fmt::join(sections, "\n"));
}

}  // namespace sharp::bench::doctor
