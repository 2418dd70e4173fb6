#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

#include "aggregation/address_list.hpp"
#include "aggregation/dialer.hpp"
#include "support/catch.hpp"
#include "tools/aggregator/daemon.hpp"
#include "tools/aggregator/scripted_host.hpp"

// The real daemon, with scripted hosts.
namespace sharp::test {

using namespace std::chrono_literals;
using aggregation::Frame;
using aggregation::Kind;
using aggregation::Request;
using Hosts = std::deque<ScriptedHost>;
using Words = std::vector<std::string>;

// It listens on loopback.
class Daemon : public AggregatorProcess {
 public:
  explicit Daemon(const Words& options = {}, const Setup& setup = {})
      : AggregatorProcess(with_defaults(options), setup) {
    wait_until([&] { return output().ends_with('\n') || has_exited(); });
    INFO(log());
    const std::string line = output();
    REQUIRE(line.starts_with("listening on 127.0.0.1:"));
    address = aggregation::parse_address(line.substr(13, line.size() - 14));
  }

  SocketAddress socket_address() const { return aggregation::resolve(address).at(0); }

  // It has its answer when this returns.
  ScriptedHost& add(Hosts& hosts, const Request& request) const {
    ScriptedHost& host = hosts.emplace_back(socket_address(), &secret);
    host.open(request);
    wait_until([&] { return host.advance(), host.grant || host.ending; });
    return host;
  }

  Hosts open(std::uint64_t job, Rank count) const {
    Hosts hosts;
    for (Rank host = 0; host < count; ++host) {
      REQUIRE(add(hosts, request_of(job, host, count)).grant);
    }
    return hosts;
  }

  std::string refusal_of(const Request& request) const {
    Hosts hosts;
    return add(hosts, request).ending.value_or("it is granted");
  }

  nlohmann::json status() const {
    return nlohmann::json::parse(aggregation::ask_status(address, secret, 2min));
  }

  aggregation::Secret secret{kDaemonSecret};
  aggregation::Address address;

 private:
  static Words with_defaults(Words options) {
    for (const auto& [option, value] : {std::pair("--listen", "127.0.0.1:0"),
                                        {"--threads", "2"},
                                        {"--transport", "tcp"},
                                        {"--handshake-time", "5m"}}) {
      if (std::ranges::count(options, option) == 0) options.insert(options.end(), {option, value});
    }
    return options;
  }
};

inline std::string ending_of(ScriptedHost& host) {
  wait_until([&] { return host.advance(), host.ending.has_value(); });
  return *host.ending;
}

inline Rank pong_to(ScriptedHost& host) {
  host.pong.reset();
  host.send({.kind = Kind::ping});
  wait_until([&] { return host.advance(), host.pong || host.ending; });
  REQUIRE(host.ending.value_or("") == "");
  return *host.pong;
}

inline Frame byte_sum(std::uint32_t number, std::uint32_t size = 64, std::uint64_t sequence = 0) {
  return {.kind = Kind::fragment,
          .type = DataType::uint8,
          .op = ReduceOp::sum,
          .size = size,
          .sequence = sequence,
          .number = number};
}

inline void check_results(Hosts& hosts, Frame frame, const Data& expected) {
  wait_until([&] {
    for (ScriptedHost& host : hosts) host.advance();
    return std::ranges::all_of(hosts,
                               [](auto& host) { return host.ending || !host.results.empty(); });
  });
  frame.kind = Kind::result;
  for (ScriptedHost& host : hosts) {
    INFO(host.ending.value_or(""));
    REQUIRE(!host.results.empty());
    const auto& [got, payload] = host.results.front();
    REQUIRE(got == frame);
    REQUIRE(payload.size() == expected.size());
    REQUIRE(std::memcmp(payload.data(), expected.data(), expected.size()) == 0);
    host.results.pop_front();
  }
}

inline Data filled(const Frame& frame, std::size_t value) {
  Data data(frame.size);
  std::memset(data.data(), static_cast<std::uint8_t>(value), data.size());
  return data;
}

inline void check_sum(Hosts& hosts, const Frame& frame, std::size_t value = 1) {
  for (ScriptedHost& host : hosts) host.send(frame, filled(frame, value));
  check_results(hosts, frame, filled(frame, value * hosts.size()));
}

// Over a while. A thread that spins without sleeping counts too, through its processor time.
inline std::uint64_t activity_of(const Daemon& daemon, Duration time) {
  const auto sample = [&] {
    clockid_t clock{};
    timespec used{};
    REQUIRE(::clock_getcpuclockid(daemon.pid(), &clock) == 0);
    ::clock_gettime(clock, &used);
    return daemon.total_of("voluntary_ctxt_switches") +
           static_cast<std::uint64_t>(used.tv_sec * 1000 + used.tv_nsec / 1'000'000);
  };
  const std::uint64_t before = sample();
  std::this_thread::sleep_for(time);
  return sample() - before;
}

}  // namespace sharp::test
