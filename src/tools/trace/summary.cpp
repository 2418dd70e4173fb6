#include "summary.hpp"

#include <algorithm>
#include <bit>

#include "mpi_call.hpp"
#include "symbols.hpp"

namespace sharp::trace {
namespace {

void count_event(Summary::Events& events, const Record& record) {
  const bool failed = record.status < 0;
  if (record.type == SHARP_TRACE_JOIN) {
    ++events.joins;
    if (failed) ++events.failed_joins;
  } else if (record.type == SHARP_TRACE_CONNECTION) {
    ++events.connections;
    if (record.as.connection.ending == SHARP_ENDING_EVICTED) ++events.evicted_connections;
    if (record.as.connection.ending == SHARP_ENDING_FAILED) ++events.failed_connections;
  } else if (record.type == SHARP_TRACE_REGISTRATION) {
    ++events.registrations;
    events.registered_bytes += record.as.registration.bytes;
  }
}

void count_collective(Summary& summary, const Record& record, const Origin& origin,
                      Symbols& symbols) {
  const Endpoint& endpoint = *origin.endpoint;
  const sharp_trace_collective& call = record.as.collective;
  summary.collectives[call.collective].add(record, *origin.process);
  summary.ranks[endpoint.rank].add(record, *origin.process);
  Summary::SizeRow& row = summary.sizes[{call.collective, size_class(call.bytes)}];
  row.add(record, *origin.process);
  if (const std::string& algorithm = endpoint.text(record.text); !algorithm.empty()) {
    row.algorithms.insert(algorithm);
  }
  if (const std::string& stack = endpoint.text(call.stack); !stack.empty()) {
    summary.callers[{call.collective, symbols.resolve(stack).call_site}].add(record,
                                                                             *origin.process);
  }
}

void count_mpi_call(Summary& summary, const Record& record, const Origin& origin,
                    Symbols& symbols) {
  const Endpoint& endpoint = *origin.endpoint;
  Summary::MpiRow& row = summary.mpi[mpi_name(record, endpoint)];
  row.add(record, *origin.process);
  if (record.as.mpi.kind == SHARP_MPI_COLLECTIVE) ++row.collective_calls;
  if (const std::string& stack = endpoint.text(record.as.mpi.stack); !stack.empty()) {
    row.callers[symbols.resolve(stack).call_site].add(record, *origin.process);
  }
}

void count_aggregators_records(Summary& summary, const Job& job) {
  for (const Process& process : job.aggregators()) {
    summary.aggregators[process.address].process = &process;
  }
  job.for_each_aggregator_record([&](const Record& record, const Origin& origin) {
    ++summary.records;
    Summary::AggregatorRow& row = summary.aggregators[origin.process->address];
    if (record.type == SHARP_TRACE_SESSION) {
      if (record.as.session.session == 0) {
        ++row.refusals;
      } else {
        row.sessions.insert(record.as.session.session);
      }
    } else if (job.processes().empty()) {
      row.transfers.add(record,
                        is_operand(record, origin) ? SHARP_DIRECTION_SEND : SHARP_DIRECTION_RECEIVE,
                        record.as.fragment.bytes);
    }
  });
}

}  // namespace

std::size_t size_class(std::uint64_t bytes) {
  return bytes == 0
             ? 0
             : std::min(static_cast<std::size_t>(std::bit_width(bytes - 1)) + 1, kSizeClasses - 1);
}

std::uint64_t class_limit(std::size_t size_class) {
  return std::uint64_t{1} << size_class >> 1;
}

void Calls::add(const Record& call, const Process& process) {
  ++calls;
  bytes += call.type == SHARP_TRACE_MPI ? call.as.mpi.bytes : call.as.collective.bytes;
  if (call.type == SHARP_TRACE_MPI || call.as.collective.no_wait == 0) {
    blocked += process.time_spent_in(call);
  }
  if (call.status == SHARP_UCS_OK) {
    latency.add(duration(call));
  } else {
    ++(is_open(call) ? unfinished : failed);
  }
}

void Transfers::add(const Record& record, std::uint8_t direction, std::uint64_t bytes) {
  if (record.status == SHARP_UCS_OK) {
    (direction == SHARP_DIRECTION_SEND ? sent : received).add(bytes);
    latency.add(duration(record));
    if (direction == SHARP_DIRECTION_SEND) ++sizes_sent[size_class(bytes)];
  } else if (is_open(record) || record.status == SHARP_UCS_ERR_CANCELED) {
    ++unfinished;
  } else if (record.status != SHARP_UCS_ERR_NO_MESSAGE) {
    ++failed;
  }
}

Summary::Summary(const Job& job, const Job::Visit& also) {
  Stragglers stragglers(job);
  TimeSplit split(job);
  Symbols symbols;
  job.for_each_record([&](const Record& record, const Origin& origin) {
    ++records;
    split.add(record, origin);
    const auto count_transfer = [&](Transfers& total, const auto& transfer) {
      total.add(record, transfer.direction, transfer.bytes);
      RankRow& rank = ranks[origin.endpoint->rank];
      if (record.status != SHARP_UCS_OK) return;
      (transfer.direction == SHARP_DIRECTION_SEND ? rank.sent : rank.received).add(transfer.bytes);
    };
    if (record.type == SHARP_TRACE_TRANSFER) {
      count_transfer(lanes[record.as.transfer.lane], record.as.transfer);
    } else if (record.type == SHARP_TRACE_POINT_TO_POINT) {
      count_transfer(point_to_point, record.as.point_to_point);
    } else if (record.type == SHARP_TRACE_FRAGMENT) {
      AggregatorRow& row = aggregators[aggregator_of(record, origin)];
      row.sessions.insert(record.as.fragment.session);
      count_transfer(row.transfers, record.as.fragment);
    } else if (record.type == SHARP_TRACE_COLLECTIVE) {
      count_collective(*this, record, origin, symbols);
      if (activity_of(record, *origin.process) != Activity::none) stragglers.add(record, origin);
    } else if (record.type == SHARP_TRACE_MPI) {
      count_mpi_call(*this, record, origin, symbols);
    } else {
      count_event(events, record);
    }
    if (also) also(record, origin);
  });
  count_aggregators_records(*this, job);
  for (const auto& [rank, blame] : stragglers.blame()) ranks[rank].blame = blame;
  for (const auto& [rank, own] : split.by_rank()) {
    ranks[rank].times = own;
    times += own;
  }
}

std::vector<Rank> Summary::stragglers() const {
  std::vector<Rank> worst;
  for (const auto& [rank, row] : ranks) {
    if (row.blame.kept_waiting > 0) worst.push_back(rank);
  }
  std::ranges::stable_sort(worst, std::greater(),
                           [&](Rank rank) { return ranks.at(rank).blame.kept_waiting; });
  return worst;
}

std::uint64_t Summary::sent_to_aggregators() const {
  std::uint64_t bytes = 0;
  for (const auto& [address, row] : aggregators) bytes += row.transfers.sent.bytes;
  return bytes;
}

std::uint64_t Summary::sent_on_network() const {
  std::uint64_t bytes = sent_to_aggregators();
  for (const auto& [lane, transfers] : lanes) {
    if (lane != SHARP_LANE_SELF && lane != SHARP_LANE_SHM) bytes += transfers.sent.bytes;
  }
  return bytes;
}

}  // namespace sharp::trace
