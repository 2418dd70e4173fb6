#include "tools/bench/doctor/ping_pong.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "base/bytes.hpp"
#include "tools/bench/median.hpp"

namespace sharp::bench::doctor {
namespace {

using client::Clock;
using client::Seconds;

// Each figure takes about this long, so that a slow link is done as soon as a fast one.
constexpr Seconds kLongEnough = std::chrono::milliseconds(50);
constexpr std::size_t kFewestShortTrips = 9;
constexpr std::size_t kMostShortTrips = 1000;
constexpr std::size_t kFirstSize = 256 * KiB;
constexpr std::size_t kLastSize = 16 * MiB;
constexpr std::size_t kLongTrips = 3;

// A broadcast in a group of two is one message. Side 0 sends, and side 1 sends the same back.
class PingPong {
 public:
  PingPong(Probe& probe, std::size_t side) : probe_(&probe), side_(side) {}

  // Each message says whether another will follow. The median ignores the first trips, which may
  // have to connect.
  Seconds latency() {
    std::vector<double> times;
    resize(sizeof(std::uint64_t));
    const Clock::time_point start = Clock::now();
    do {
      const bool has_time = times.size() < kMostShortTrips && Clock::now() - start < kLongEnough;
      sent_[0] = times.size() < kFewestShortTrips || has_time ? 1 : 0;
      times.push_back(round_trip().count());
    } while (received_[0] != 0);
    return Seconds(median(times) / 2);
  }

  // The first trip of each size pays for page faults and registration, so the best one counts.
  double bits_per_second() {
    for (std::size_t size = kFirstSize;; size *= 4) {
      resize(size);
      Seconds best = Seconds::max();
      for (std::size_t trip = 0; trip < kLongTrips; ++trip) best = std::min(best, round_trip());
      if (as_side_0_says(size >= kLastSize || best >= kLongEnough)) {
        return 2 * 8 * static_cast<double>(size) / best.count();
      }
    }
  }

  std::uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  void resize(std::size_t bytes) {
    sent_.resize(bytes / sizeof(std::uint64_t));
    received_.assign(sent_.size(), 0);
    std::iota(sent_.begin(), sent_.end(), bytes);
  }

  Seconds round_trip() {
    const Clock::time_point start = Clock::now();
    probe_->broadcast(side_ == 0 ? sent_ : received_, 0);
    probe_->broadcast(received_, 1);
    const Seconds time = Clock::now() - start;
    sent_bytes_ += sent_.size() * sizeof(std::uint64_t);
    if (side_ == 0 && received_ != sent_) {
      throw std::runtime_error("a message has come back with other contents");
    }
    return time;
  }

  bool as_side_0_says(bool own) {
    std::array<std::uint64_t, 1> word{own ? 1U : 0U};
    probe_->broadcast(word, 0);
    return word[0] != 0;
  }

  Probe* probe_;
  std::size_t side_;
  std::vector<std::uint64_t> sent_;
  std::vector<std::uint64_t> received_;
  std::uint64_t sent_bytes_ = 0;
};

// The counters are by lane, so for a port it must also be the lane's only one.
void require_only_port(const Probe& probe, const std::string& port) {
  const std::vector<std::string> ports = ports_in(probe.findings(), "port");
  if (ports != std::vector{port}) {
    throw std::runtime_error(
        fmt::format("the endpoint has used {} instead of {}", fmt::join(ports, ", "), port));
  }
}

}  // namespace

Outcome measure_rail(Probe& probe, std::size_t side, const Rail& rail) {
  PingPong ping_pong(probe, side);
  Outcome outcome;
  outcome.latency_us = ping_pong.latency().count() * 1e6;
  outcome.bits_per_second = ping_pong.bits_per_second();
  outcome.sent_bytes = probe.sent_bytes(rail.lane.c_str());
  if (outcome.sent_bytes < ping_pong.sent_bytes()) {
    throw std::runtime_error(fmt::format("the {} lane has carried only {} of {} bytes", rail.lane,
                                         outcome.sent_bytes, ping_pong.sent_bytes()));
  }
  if (!rail.port.empty()) require_only_port(probe, rail.port);
  return outcome;
}

}  // namespace sharp::bench::doctor
