#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/findings.hpp"
#include "base/platform.hpp"

// What `sharp-bench doctor` learns. Every rank ends up with the same.
namespace sharp::bench::doctor {

struct HostIdentity {
  std::string key;  // Equal for the ranks that sharp takes to share a host.
  std::string name;
};

// One way out of a host.
struct Rail {
  std::string lane;
  // DEVICE:PORT. Empty on other lanes than verbs, and there for the ports that sharp chooses.
  std::string port{};
  bool is_used = true;  // False for a usable port that sharp passes over on every rank.
};

// A host, as the first of its ranks finds it.
struct Host {
  std::string name;
  std::size_t rank = 0;
  bool is_open = false;  // Whether an endpoint could be opened.
  Findings findings{};
  Environment settings{};
  std::vector<std::string> warnings{};
  std::vector<std::string> problems{};
  std::vector<Rail> rails{};
};

// The name of an endpoint, or why it could not be opened.
struct Opening {
  std::vector<std::byte> name{};
  std::string error{};
};

// How one end of a trial went.
struct Outcome {
  std::string error{};  // Empty if it worked.
  double latency_us = 0;
  double bits_per_second = 0;
  std::uint64_t sent_bytes = 0;  // By the lane's counter.
};

// Messages between two hosts, with each held to one rail.
struct Trial {
  std::array<std::size_t, 2> hosts{};  // Their indexes.
  std::array<Rail, 2> rails{};
  Outcome outcome{};

  const std::string& lane() const { return rails[0].lane; }
  bool has_worked() const { return outcome.error.empty(); }
  // Whether it is of sharp's choice of RDMA ports, and not of one port.
  bool is_striped() const { return lane() == "verbs" && rails[0].port.empty(); }
};

// What a group of all the hosts agrees on, with the user's settings.
struct Agreement {
  std::string error{};  // Empty if the join worked.
  std::string lane{};
  double latency_us = 0;
  double bits_per_second = 0;
  std::vector<std::string> warnings{};
};

struct Examination {
  std::vector<Host> hosts;  // In the order of their first ranks.
  std::vector<Trial> trials;
  std::optional<Agreement> agreement;
  std::string interruption;  // Why the ranks could not go on together, if so.
};

}  // namespace sharp::bench::doctor
