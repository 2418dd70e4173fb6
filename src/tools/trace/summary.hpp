#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "histogram.hpp"
#include "job.hpp"
#include "stragglers.hpp"
#include "time_split.hpp"

namespace sharp::trace {

// Sizes are classed by the power of two that they round up to. Class 0 is for no bytes at all.
inline constexpr std::size_t kSizeClasses = 50;
std::size_t size_class(std::uint64_t bytes);
// The largest size in it.
std::uint64_t class_limit(std::size_t size_class);

using SizeCounts = std::array<std::uint64_t, kSizeClasses>;

struct Calls {
  void add(const Record& call, const Process& process);  // A collective, or a call that MPI ran.

  std::uint64_t calls = 0;  // However they ended.
  std::uint64_t bytes = 0;
  std::uint64_t failed = 0;
  std::uint64_t unfinished = 0;
  Histogram latency;  // Of those that succeeded.
  std::uint64_t blocked =
      0;  // For how long their callers could not go on, failed and open calls too.
};

struct Flow {
  void add(std::uint64_t size) {
    ++transfers;
    bytes += size;
  }

  std::uint64_t transfers = 0;
  std::uint64_t bytes = 0;
};

// Each end of a message is a transfer.
struct Transfers {
  void add(const Record& record, std::uint8_t direction, std::uint64_t bytes);
  Flow both() const { return {sent.transfers + received.transfers, sent.bytes + received.bytes}; }

  Flow sent;  // Those that succeeded.
  Flow received;
  std::uint64_t failed = 0;
  std::uint64_t unfinished = 0;
  Histogram latency;
  SizeCounts sizes_sent{};
};

// A job's records, added up. Its size depends on the ranks, and not on the records.
struct Summary {
  struct SizeRow : Calls {
    std::set<std::string> algorithms;
  };

  struct RankRow : Calls {
    Flow sent;  // By collectives, to aggregators too, and point to point.
    Flow received;
    Stragglers::Blame blame;
    Times times;
  };

  struct MpiRow : Calls {
    std::uint64_t collective_calls = 0;  // Those whose time counts for collectives.
    std::map<std::string, Calls> callers;
  };

  struct AggregatorRow {
    // Operands count as sent and results as received. They are from the ranks' records, or in a job
    // of no ranks from the aggregator's.
    Transfers transfers;
    std::set<std::uint64_t> sessions;
    std::uint64_t refusals = 0;        // Of hosts.
    const Process* process = nullptr;  // If it has left a file.
  };

  // The rarer records.
  struct Events {
    std::uint64_t joins = 0;
    std::uint64_t failed_joins = 0;
    std::uint64_t connections = 0;
    std::uint64_t evicted_connections = 0;
    std::uint64_t failed_connections = 0;
    std::uint64_t registrations = 0;
    std::uint64_t registered_bytes = 0;
  };

  // `also` sees every record, for what else is to be drawn from the same reading.
  explicit Summary(const Job& job, const Job::Visit& also = {});

  // The ranks that kept others waiting, the worst first.
  std::vector<Rank> stragglers() const;
  // The payload of collectives that has gone to aggregators, and that with what has gone by any
  // lane that can reach another host.
  std::uint64_t sent_to_aggregators() const;
  std::uint64_t sent_on_network() const;

  std::map<std::uint8_t, Calls> collectives;
  std::map<std::pair<std::uint8_t, std::size_t>, SizeRow> sizes;  // By collective and class.
  std::map<std::uint8_t, Transfers> lanes;
  Transfers point_to_point;
  std::map<std::string, AggregatorRow> aggregators;  // By address.
  std::map<Rank, RankRow> ranks;
  std::map<std::pair<std::uint8_t, std::string>, Calls> callers;  // By collective and function.
  std::map<std::string, MpiRow> mpi;                              // By name.
  Times times;                                                    // Of all ranks.
  Events events;
  std::uint64_t records = 0;
};

}  // namespace sharp::trace
