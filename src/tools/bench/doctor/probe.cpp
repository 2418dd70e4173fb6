#include "tools/bench/doctor/probe.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "base/non_movable.hpp"
#include "base/parse.hpp"

namespace sharp::bench::doctor {
namespace {

using client::check;

// sharp reads its settings when a domain opens, and takes an empty one as unset.
class ScopedSettings : NonMovable {
 public:
  explicit ScopedSettings(const Environment& overrides) {
    Environment users = read_environment("FI_SHARP_");
    for (const auto& [name, value] : overrides) saved_[name] = users[name];
    apply(overrides);
  }
  ~ScopedSettings() { apply(saved_); }

 private:
  static void apply(const Environment& settings) {
    for (const auto& [name, value] : settings) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe)
      value.empty() ? ::unsetenv(name.c_str()) : ::setenv(name.c_str(), value.c_str(), 1);
    }
  }

  Environment saved_;
};

client::Client open_client(const Probe::Terms& terms, const Environment& overrides) {
  const ScopedSettings scope(overrides);
  return client::Client(terms.client);
}

}  // namespace

Environment settings_for(const Rail& rail) {
  Environment settings{{"FI_SHARP_LANES", rail.lane}, {"FI_SHARP_ALGO", ""}};
  if (!rail.port.empty()) settings["FI_SHARP_VERBS_PORTS"] = rail.port;
  return settings;
}

std::vector<std::string> ports_in(const Findings& findings, std::string_view topic) {
  std::vector<std::string> ports;
  for (const auto& [its_topic, value, why] : findings) {
    if (its_topic == topic) ports.push_back(value.substr(0, value.find_first_of(" ,")));
  }
  return ports;
}

Probe::Probe(const Terms& terms, const Environment& overrides)
    : last_resort_(2 * terms.timeout + client::Seconds(1)), client_(open_client(terms, overrides)) {
  if (!FI_CHECK_OP(client_.extension(), sharp_ops_ep, link)) {
    throw std::runtime_error("the provider that libfabric has loaded is older than this program");
  }
}

Findings Probe::findings() const {
  const auto add = [](const sharp_finding* finding, void* context) {
    static_cast<Findings*>(context)->push_back({finding->topic, finding->value, finding->why});
  };
  Findings findings;
  check(extension().describe(client_.ep.get(), add, &findings), "sharp_ops_ep.describe");
  return findings;
}

std::optional<std::string> Probe::why_off(const char* lane) const {
  sharp_lane_state state{};
  check(extension().lane_state(client_.ep.get(), lane, &state), "sharp_ops_ep.lane_state");
  return state.why_off != nullptr ? std::optional<std::string>(state.why_off) : std::nullopt;
}

std::uint64_t Probe::sent_bytes(const char* lane) const {
  sharp_traffic traffic{};
  check(extension().traffic(client_.ep.get(), lane, &traffic), "sharp_ops_ep.traffic");
  return traffic.sent_bytes;
}

void Probe::join(std::span<const client::Name> names) {
  group_ = client_.join(names, last_resort_, [&] { make_progress(); });
  if (!group_) time_out("the join");
}

Agreement Probe::agreement() const {
  const fi_addr_t group = group_.value().address();
  sharp_choice choice{};
  sharp_link link{};
  check(extension().choice(client_.ep.get(), group, FI_BARRIER, 0, &choice), "sharp_ops_ep.choice");
  check(extension().link(client_.ep.get(), group, &link), "sharp_ops_ep.link");
  return {.lane = choice.remote_lane,
          .latency_us = static_cast<double>(link.latency_ns) / 1e3,
          .bits_per_second = static_cast<double>(link.bits_per_second)};
}

// This is timed, and the tools are built with little inlining.
[[gnu::flatten]] void Probe::broadcast(std::span<std::uint64_t> words, std::size_t root) {
  const client::Group& group = group_.value();
  const auto start = [&] {
    return fi_broadcast(client_.ep.get(), words.data(), words.size(), nullptr, group.address(),
                        group.members[root], FI_UINT64, 0, done_.context());
  };
  const auto poll = [&] { check(client::deliver_completion(*client_.cq), "fi_cq_read"); };
  client::Deadline deadline(last_resort_, 64);
  done_.reset();
  if (!client::post("fi_broadcast", start, poll, deadline) ||
      !client::wait(done_, poll, deadline)) {
    time_out("a message");
  }
  done_.throw_if_failed();
}

void Probe::time_out(const char* what) const {
  throw std::runtime_error(
      fmt::format("{} has not completed after {} s", what, last_resort_.count()));
}

}  // namespace sharp::bench::doctor
