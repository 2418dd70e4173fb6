#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace sharp::aggregation {

inline constexpr std::size_t kMostAggregators = 1024;

struct Address {
  std::string host;
  std::uint16_t port = 0;

  // HOST:PORT, with brackets around an IPv6 address.
  std::string text() const {
    const bool is_ipv6 = host.find(':') != std::string::npos;
    return (is_ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
  }

  friend bool operator==(const Address&, const Address&) = default;
};

enum class Mode : std::uint8_t { automatic, require, off };

struct Options {
  std::vector<Address> aggregators{};
  Mode mode = Mode::automatic;
  std::string secret_file{};
  // How long an aggregator may leave a question unanswered.
  std::chrono::nanoseconds timeout = std::chrono::seconds(5);

  bool is_on() const { return mode != Mode::off && !aggregators.empty(); }
};

}  // namespace sharp::aggregation
