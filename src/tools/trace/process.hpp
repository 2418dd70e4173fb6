#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "format.hpp"
#include "source.hpp"

namespace sharp::trace {

// An endpoint, or the domain that keeps the records of memory regions.
struct Endpoint {
  const std::string& text(std::uint16_t number) const;

  std::uint64_t name = 0;
  Rank rank = SHARP_TRACE_NO_RANK;  // In the job.
  std::map<std::uint16_t, std::string> texts;
  std::map<std::uint64_t, sharp_trace_group> groups;  // By identity.
  std::optional<sharp_trace_group> largest;           // Of its groups and its joins.
  // For each peer's name, one for each join.
  std::map<std::uint64_t, std::vector<std::int64_t>> least_delays;
};

// What a first reading of a file finds out. None of it grows with the collectives or transfers.
struct Process {
  // Throws std::runtime_error.
  explicit Process(const std::filesystem::path& path);

  const sharp_trace_header& header() const { return source.header(); }
  bool is_alive() const { return source.is_being_written(); }
  // It has called exit, or has closed the endpoints that it used.
  bool has_left() const { return header().exited != 0 || (has_communicated && !has_open_endpoint); }
  // By its own clock.
  std::uint64_t last_seen() const;
  // An operation that never ended counts until the process was last seen.
  std::uint64_t time_spent_in(const Record& record) const;
  // Such as "pid 7 on node1".
  std::string label() const;
  // Nanoseconds since 1970, by the first host's calendar.
  std::uint64_t job_time(std::uint64_t own_time) const { return own_time + clock_offset; }

  Source source;
  Source::Skipped skipped;
  std::string host;
  std::string program;
  std::map<std::uint32_t, Endpoint> endpoints;
  bool has_communicated = false;
  bool has_open_endpoint = false;
  // Of its collectives and point-to-point operations. The first is 0 if there were none.
  std::uint64_t first_work = 0;
  std::uint64_t last_work = 0;
  std::uint64_t last_record = 0;
  std::uint64_t clock_offset = 0;  // Modulo 2^64.

 private:
  void take(const Record& record, Endpoint& endpoint);
};

}  // namespace sharp::trace
