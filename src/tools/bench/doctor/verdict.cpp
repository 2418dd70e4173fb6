#include "tools/bench/doctor/verdict.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "base/parse.hpp"
#include "tools/bench/median.hpp"

namespace sharp::bench::doctor {
namespace {

// Figures that differ by more than this factor are worth the user's attention.
constexpr double kTolerance = 2;

std::string three_digits(double value) {
  return fmt::format("{:.{}f}", value, value < 10 ? 2 : (value < 100 ? 1 : 0));
}

// The same text about several hosts is one remark.
void add(std::vector<Remark>& remarks, std::size_t host, const std::string& text) {
  const auto found = std::ranges::find(remarks, text, &Remark::text);
  (found != remarks.end() ? *found : remarks.emplace_back(Remark{{}, text})).hosts.push_back(host);
}

// The trials that one rail of one host has been in.
struct Record {
  struct Attempt {
    const Trial* trial;
    std::size_t other;  // The neighbour's side.

    std::size_t neighbour() const { return trial->hosts[other]; }
  };

  bool has_reached(std::size_t neighbour) const {
    return std::ranges::any_of(attempts, [&](const Attempt& attempt) {
      return attempt.neighbour() == neighbour && attempt.trial->has_worked();
    });
  }
  bool is_dead() const {
    return std::ranges::none_of(attempts, [](const Attempt& a) { return a.trial->has_worked(); });
  }

  std::size_t host;
  Rail rail;
  std::vector<Attempt> attempts{};
};

std::vector<Record> records_of(const std::vector<Trial>& trials) {
  std::map<std::tuple<std::size_t, std::string, std::string>, Record> by_rail;
  for (const Trial& trial : trials) {
    for (std::size_t side = 0; side < 2; ++side) {
      const Record blank{trial.hosts[side], trial.rails[side]};
      Record& record =
          by_rail.try_emplace({blank.host, blank.rail.lane, blank.rail.port}, blank).first->second;
      record.attempts.push_back({&trial, 1 - side});
    }
  }
  std::vector<Record> records;
  records.reserve(by_rail.size());
  for (auto& [key, record] : by_rail) records.push_back(std::move(record));
  return records;
}

// A rail that reaches no neighbour is at fault. One that reaches only some is reported too, unless
// a dead rail of that neighbour explains it.
void judge_reach(const Examination& examination, Verdict& verdict) {
  const std::vector<Record> records = records_of(examination.trials);
  std::multimap<std::size_t, Rail> dead;  // By host.
  for (const Record& record : records) {
    if (record.is_dead()) dead.emplace(record.host, record.rail);
  }
  // A port that sharp does not use is no excuse for one that it does.
  const auto has_excuse = [&](const Rail& rail, std::size_t neighbour) {
    const auto [begin, end] = dead.equal_range(neighbour);
    return std::any_of(begin, end, [&](const auto& theirs) {
      return theirs.second.lane == rail.lane && (theirs.second.is_used || !rail.is_used);
    });
  };

  for (const Record& record : records) {
    std::vector<std::string> unreached;
    const Trial* first = nullptr;
    for (const Record::Attempt& attempt : record.attempts) {
      const std::size_t neighbour = attempt.neighbour();
      const bool is_explained = !record.is_dead() && has_excuse(record.rail, neighbour);
      if (is_explained || record.has_reached(neighbour)) continue;
      const std::string& name = examination.hosts[neighbour].name;
      if (std::ranges::count(unreached, name) == 0) unreached.push_back(name);
      if (first == nullptr) first = attempt.trial;
    }
    if (first == nullptr) continue;
    add(record.rail.is_used ? verdict.problems : verdict.warnings, record.host,
        fmt::format("{}{} does not reach {}: {}", record.rail.is_used ? "" : "the unused port ",
                    name_of(record.rail), fmt::join(unreached, " or "), first->outcome.error));
  }
}

// One host without RDMA takes it from every group that it is in.
void judge_lanes(const std::vector<Host>& hosts, Verdict& verdict) {
  const auto has_rdma = [](const Host& host) {
    return std::ranges::count(host.rails, "verbs", &Rail::lane) > 0;
  };
  if (std::ranges::none_of(hosts, has_rdma)) return;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    if (hosts[host].is_open && !has_rdma(hosts[host])) {
      add(verdict.problems, host, "the verbs lane is off, and on other hosts it is on");
    }
  }
}

// A setting's value is rounded to two significant digits, which is more than a measurement gives.
double rounded(double value) {
  const double unit = std::pow(10, std::max(std::floor(std::log10(value)) - 1, 0.0));
  return std::max(std::round(value / unit), 1.0) * unit;
}

void judge_link(const Examination& examination, const Agreement& agreed, Verdict& verdict) {
  std::vector<const Trial*> trials;
  for (const Trial& trial : examination.trials) {
    if (trial.has_worked() && trial.lane() == agreed.lane && trial.rails[0].port.empty()) {
      trials.push_back(&trial);
    }
  }
  if (trials.empty()) return;
  const Outcome& measured = verdict.measured.emplace(median_of(trials));

  const auto differ = [](double a, double b) { return a > kTolerance * b || b > kTolerance * a; };
  if (differ(measured.bits_per_second, agreed.bits_per_second)) {
    const double megabits = rounded(measured.bits_per_second / 1e6);
    verdict.advice["FI_SHARP_LINK_RATE"] = megabits < 1e4
                                               ? fmt::format("{:.0f}mbit", megabits)
                                               : fmt::format("{:.0f}gbit", megabits / 1e3);
  }
  if (differ(measured.latency_us, agreed.latency_us)) {
    verdict.advice["FI_SHARP_LINK_LATENCY"] = fmt::format("{:.0f}us", rounded(measured.latency_us));
  }
}

}  // namespace

Verdict judge(const Examination& examination) {
  Verdict verdict;
  for (std::size_t host = 0; host < examination.hosts.size(); ++host) {
    for (const std::string& text : examination.hosts[host].problems) {
      add(verdict.problems, host, text);
    }
    for (const std::string& text : examination.hosts[host].warnings) {
      add(verdict.warnings, host, text);
    }
  }
  judge_lanes(examination.hosts, verdict);
  judge_reach(examination, verdict);

  if (const std::optional<Agreement>& agreed = examination.agreement) {
    for (const std::string& text : agreed->warnings) verdict.warnings.push_back({{}, text});
    if (agreed->error.empty()) {
      judge_link(examination, *agreed, verdict);
    } else {
      verdict.problems.push_back({{}, "the hosts cannot join one group: " + agreed->error});
    }
  }
  if (!examination.interruption.empty()) verdict.problems.push_back({{}, examination.interruption});
  return verdict;
}

Outcome median_of(const std::vector<const Trial*>& trials) {
  std::vector<double> latencies;
  std::vector<double> rates;
  for (const Trial* trial : trials) {
    latencies.push_back(trial->outcome.latency_us);
    rates.push_back(trial->outcome.bits_per_second);
  }
  return {.latency_us = median(latencies), .bits_per_second = median(rates)};
}

std::string name_members(std::string_view message, const std::vector<std::string>& names) {
  constexpr std::string_view kRank = "rank ";
  const std::string of_size = fmt::format(" of {}", names.size());
  std::string text;
  for (std::size_t at = 0; (at = message.find(kRank)) != std::string_view::npos;) {
    text += message.substr(0, at);
    message.remove_prefix(at + kRank.size());
    const std::string_view digits = message.substr(0, message.find_first_not_of("0123456789"));
    if (std::size_t rank = 0; parse_number<std::size_t>(digits, 0, names.size() - 1, rank)) {
      text += names[rank];
      message.remove_prefix(digits.size());
      if (message.starts_with(of_size)) message.remove_prefix(of_size.size());
    } else {
      text += kRank;
    }
  }
  return text.append(message);
}

std::string name_of(const Rail& rail) {
  if (!rail.port.empty()) return rail.port;
  return rail.lane == "peer" ? "the inner provider" : fmt::format("the {} lane", rail.lane);
}

std::string format_rate(double bits_per_second) {
  return bits_per_second < 1e9 ? three_digits(bits_per_second / 1e6) + " Mb/s"
                               : three_digits(bits_per_second / 1e9) + " Gb/s";
}

std::string format_latency(double microseconds) {
  return three_digits(microseconds) + " us";
}

}  // namespace sharp::bench::doctor
