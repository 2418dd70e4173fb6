#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "format.hpp"
#include "source.hpp"

namespace sharp::trace {

struct Period {
  std::uint64_t length() const { return end - begin; }

  std::uint64_t begin;
  std::uint64_t end;
};

// An endpoint, or the domain that keeps the records of memory regions.
struct Endpoint {
  const std::string& text(std::uint16_t number) const;

  std::uint64_t name = 0;
  Rank rank = SHARP_TRACE_NO_RANK;  // In the job.
  std::map<std::uint16_t, std::string> texts;
  std::map<std::uint64_t, sharp_trace_group> groups;    // By identity.
  std::map<std::uint64_t, std::uint16_t> member_lists;  // The texts of the groups that have one.
  std::optional<sharp_trace_group> largest;  // Of its groups and its joins, the earliest.
  std::uint64_t largest_since = 0;
  // For each peer's name, one for each join.
  std::map<std::uint64_t, std::vector<std::int64_t>> least_delays;
  std::map<std::uint64_t, std::uint16_t> aggregators;  // The texts that name them, by session.
};

// When one end of a session began to send a fragment or its result, and when it had the other.
struct FragmentTimes {
  using Key = std::tuple<std::uint64_t, Rank, std::uint32_t>;  // Session, rank and number.

  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

// What a first reading of a file finds out. None of it grows with the collectives or transfers.
struct Process {
  // Throws std::runtime_error.
  explicit Process(const std::filesystem::path& path);

  const sharp_trace_header& header() const { return source.header(); }
  bool is_alive() const { return source.is_being_written(); }
  // It has called exit, or has closed the endpoints that it used.
  bool has_left() const { return header().exited != 0 || (has_communicated && !has_open_endpoint); }
  // It belongs to an MPI program, and its trace has MPI's blocking calls too.
  bool records_mpi() const { return header().last_beat != 0; }
  // These three are by its own clock. The first is when it last recorded or polled.
  std::uint64_t last_seen() const;
  std::uint64_t last_alive() const { return std::max(last_seen(), header().last_beat); }
  // The part of its run, after start-up, for which no call's record has been dropped.
  Period observed_period() const;
  // An operation that never ended counts for as long as the process was alive.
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
  bool has_threads = false;  // Several of them may call MPI at once.
  // Of its collectives, point-to-point operations and MPI calls. The first is 0 if there were none.
  std::uint64_t first_work = 0;
  std::uint64_t last_work = 0;
  std::uint64_t last_record = 0;
  std::uint64_t clock_offset = 0;  // Modulo 2^64.
  std::map<FragmentTimes::Key, FragmentTimes> sampled_fragments;

  // These are for a sharp-aggregator, which has no rank.
  bool is_aggregator = false;
  std::string address;  // As it listens. A Job changes it to what its ranks call it.
  std::set<std::uint64_t> served_groups;
  std::set<std::uint64_t> sessions;

 private:
  void take(const Record& record, Endpoint& endpoint);
  void take_fragment(const Record& record, Endpoint& endpoint);

  std::pair<std::uint32_t, std::uint16_t> address_text_{};  // Its endpoint and number.
  std::uint64_t first_join_end_ = UINT64_MAX;
  std::uint64_t first_call_end_ = UINT64_MAX;
};

}  // namespace sharp::trace
