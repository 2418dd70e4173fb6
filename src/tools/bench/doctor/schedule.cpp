#include "tools/bench/doctor/schedule.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>

namespace sharp::bench::doctor {
namespace {

using Neighbours = std::array<std::size_t, 2>;
using History = std::vector<const Trial*>;  // Of two neighbours.

std::vector<Neighbours> ring_of(std::span<const Host> hosts) {
  std::vector<std::size_t> open;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    if (hosts[host].is_open) open.push_back(host);
  }
  std::vector<Neighbours> ring;
  for (std::size_t i = 1; i < open.size(); ++i) ring.push_back({open[i - 1], open[i]});
  if (open.size() > 2) ring.push_back({open.back(), open.front()});
  return ring;
}

bool is_same(const Rail& a, const Rail& b) {
  return a.lane == b.lane && a.port == b.port;
}

bool was_tried(const History& history, const Rail& first, const Rail& second) {
  return std::ranges::any_of(history, [&](const Trial* trial) {
    return is_same(trial->rails[0], first) && is_same(trial->rails[1], second);
  });
}

bool has_lane_worked(const History& history, const std::string& lane) {
  return std::ranges::any_of(
      history, [&](const Trial* trial) { return trial->lane() == lane && trial->has_worked(); });
}

enum class Progress : std::uint8_t { unproven, proven, given_up };

Progress progress_of(const History& history, std::size_t side, const Rail& rail) {
  std::size_t failures = 0;
  for (const Trial* trial : history) {
    if (!is_same(trial->rails[side], rail)) continue;
    if (trial->has_worked()) return Progress::proven;
    ++failures;
  }
  return failures < kMostFailures ? Progress::unproven : Progress::given_up;
}

// Lower is sooner. Nothing if the trial would show nothing new.
std::optional<int> priority_of(const History& history, const Rail& first, const Rail& second) {
  if (first.lane != second.lane || was_tried(history, first, second)) return std::nullopt;
  // Every lane is set up over the inner provider.
  if (first.lane == "peer") return 0;
  if (!has_lane_worked(history, "peer")) return std::nullopt;

  const std::array ends{progress_of(history, 0, first), progress_of(history, 1, second)};
  const auto unproven = std::ranges::count(ends, Progress::unproven);
  if (unproven == 0 || std::ranges::count(ends, Progress::given_up) > 0) return std::nullopt;
  if (unproven == 1) return 3;
  return first.port == second.port ? 1 : 2;
}

std::optional<Trial> next_trial(std::span<const Host> hosts, Neighbours pair,
                                const History& history, bool striped) {
  std::optional<Trial> next;
  std::optional<int> soonest;
  for (const Rail& first : hosts[pair[0]].rails) {
    for (const Rail& second : hosts[pair[1]].rails) {
      const std::optional<int> priority = priority_of(history, first, second);
      if (!priority || (soonest && *soonest <= *priority)) continue;
      soonest = priority;
      next = {pair, {first, second}};
    }
  }
  const Rail all{"verbs"};
  if (!next && striped && has_lane_worked(history, all.lane) && !was_tried(history, all, all)) {
    next = {pair, {all, all}};
  }
  return next;
}

}  // namespace

std::vector<Trial> next_round(std::span<const Host> hosts, std::span<const Trial> done,
                              bool striped) {
  std::map<Neighbours, History> histories;
  for (const Trial& trial : done) histories[trial.hosts].push_back(&trial);

  std::vector<Trial> round;
  std::vector<bool> is_busy(hosts.size());
  for (const Neighbours& pair : ring_of(hosts)) {
    if (is_busy[pair[0]] || is_busy[pair[1]]) continue;
    if (const std::optional<Trial> trial = next_trial(hosts, pair, histories[pair], striped)) {
      round.push_back(*trial);
      is_busy[pair[0]] = is_busy[pair[1]] = true;
    }
  }
  return round;
}

}  // namespace sharp::bench::doctor
