#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/platform.hpp"
#include "tools/aggregator/admission.hpp"

// What `sharp-aggregator status` shows. docs/sharp-aggregator.md lists the fields.
namespace sharp::aggregator {

// Of payloads.
struct Traffic {
  std::uint64_t bytes_in = 0;
  std::uint64_t bytes_out = 0;
  std::uint64_t bytes_per_second = 0;

  Traffic& operator+=(const Traffic& other) {
    bytes_in += other.bytes_in;
    bytes_out += other.bytes_out;
    bytes_per_second += other.bytes_per_second;
    return *this;
  }
};

struct Stall {
  struct Host {
    Rank host = 0;
    std::optional<aggregation::Request> request;  // If it has connected.
  };

  std::uint64_t sequence = 0;
  Duration waited{};
  std::vector<Host> waits_for;
};

struct SessionReport {
  std::shared_ptr<const Allotment> allotment;
  bool by_verbs = false;
  Rank connected_hosts = 0;
  Traffic traffic;
  std::optional<Stall> stall;
};

struct Report {
  std::string address;
  Duration uptime{};
  Duration cpu_time{};
  std::size_t threads = 0;
  std::uint32_t megabits = 0;
  std::size_t memory_limit = 0;
  Admission::Usage usage;
  Traffic traffic;  // Of the sessions that have ended too.
  std::vector<SessionReport> sessions;
};

std::string to_json(const Report& report);
// From an aggregator's JSON to what is printed. Throws Error if it is not a report.
std::string render_report(std::string_view json_text, bool as_json);

}  // namespace sharp::aggregator
