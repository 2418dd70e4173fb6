#include "row.hpp"

#include <fmt/core.h>

#include "mpi_call.hpp"

namespace sharp::trace {
namespace {

std::string hex(std::uint64_t value) {
  return fmt::format("{:#x}", value);
}

std::optional<std::uint64_t> if_known(Rank rank) {
  return rank == SHARP_TRACE_NO_RANK ? std::nullopt : std::optional<std::uint64_t>(rank);
}

Row row_of(const sharp_trace_transfer& transfer, const std::string& algorithm, const Job& job) {
  return {.type = "transfer",
          .peer = if_known(job.rank_of_member(transfer.group, transfer.peer)),
          .direction = direction_name(transfer.direction),
          .lane = lane_name(transfer.lane),
          .tier = tier_name(transfer.tier),
          .kind = kind_name(transfer.kind),
          .bytes = transfer.bytes,
          .collective = collective_name(transfer.collective),
          .group = hex(transfer.group),
          .address = transfer.remote_address != 0 ? hex(transfer.remote_address) : "",
          .key = transfer.kind != SHARP_KIND_ACTIVE_MESSAGE ? hex(transfer.key) : "",
          .sequence = transfer.sequence,
          .algorithm = algorithm,
          .message = transfer.message};
}

Row row_of(const sharp_trace_point_to_point& operation, const Job& job) {
  return {.type = "point_to_point",
          .peer = if_known(job.rank_of_name(operation.peer)),
          .direction = direction_name(operation.direction),
          .tier = tier_name(operation.tier),
          .kind = kind_name(operation.kind),
          .bytes = operation.bytes,
          .address = is_message(operation) ? "" : hex(operation.remote_address),
          .key = operation.kind != SHARP_KIND_ACTIVE_MESSAGE ? hex(operation.key) : ""};
}

Row row_of_mpi(const Record& record, const Endpoint& endpoint) {
  const sharp_trace_mpi& call = record.as.mpi;
  Row row{.type = "mpi",
          .peer = if_known(call.peer),
          .call = mpi_name(record, endpoint),
          .peers = endpoint.text(call.peers)};
  if ((call.flags & SHARP_MPI_SENDS) != 0) row.bytes = call.bytes;
  if (call.sequence != 0) row.sequence = call.sequence;
  if (call.tag >= 0) row.tag = static_cast<std::uint64_t>(call.tag);
  return row;
}

// Without the ranks' files, the only number that a host has is its rank in the group.
std::optional<std::uint64_t> served_rank(std::uint64_t group, Rank member, const Job& job) {
  return if_known(job.processes().empty() ? member : job.rank_of_member(group, member));
}

Row row_of_fragment(const Record& record, const Origin& origin, const Job& job) {
  const sharp_trace_fragment& fragment = record.as.fragment;
  return {.type = is_operand(record, origin) ? "fragment" : "result",
          .peer = origin.process->is_aggregator ? served_rank(fragment.group, fragment.rank, job)
                                                : std::nullopt,
          .direction = direction_name(fragment.direction),
          .lane = fragment.by_verbs != 0 ? "verbs" : "tcp",
          .bytes = fragment.bytes,
          .group = hex(fragment.group),
          .sequence = fragment.sequence,
          .message = fragment.number,
          .aggregator = aggregator_of(record, origin),
          .session = hex(fragment.session),
          .flow = fragment.flow};
}

Row row_of_session(const Record& record, const Origin& origin, const Job& job) {
  const sharp_trace_session& session = record.as.session;
  const std::string& ending = origin.endpoint->text(record.text);
  return {.type = "session",
          .peer = served_rank(session.group, session.rank, job),
          .lane = session.by_verbs != 0 ? "verbs" : "tcp",
          .group = hex(session.group),
          .text = fmt::format("{}, host {} of {}, {} slots of {}{}{}",
                              origin.endpoint->text(session.host_name), session.host, session.hosts,
                              session.window, format_bytes(session.fragment_size),
                              ending.empty() ? "" : ": ", ending),
          .aggregator = aggregator_of(record, origin),
          .session = hex(session.session)};
}

}  // namespace

std::optional<Row> Row::of(const Record& record, const Origin& origin, const Job& job) {
  const auto& body = record.as;
  const std::string& words = origin.endpoint->text(record.text);
  switch (record.type) {
    case SHARP_TRACE_TRANSFER: return row_of(body.transfer, words, job);
    case SHARP_TRACE_POINT_TO_POINT: return row_of(body.point_to_point, job);
    case SHARP_TRACE_MPI: return row_of_mpi(record, *origin.endpoint);
    case SHARP_TRACE_FRAGMENT: return row_of_fragment(record, origin, job);
    case SHARP_TRACE_SESSION: return row_of_session(record, origin, job);
    case SHARP_TRACE_COLLECTIVE:
      return Row{.type = "collective",
                 .bytes = body.collective.bytes,
                 .collective = collective_name(body.collective.collective),
                 .group = hex(body.collective.group),
                 .sequence = body.collective.sequence,
                 .algorithm = words,
                 .text = describe_call(body.collective)};
    case SHARP_TRACE_JOIN:
    case SHARP_TRACE_GROUP:
      return Row{.type = record.type == SHARP_TRACE_JOIN ? "join" : "group",
                 .group = body.group.group != 0 ? hex(body.group.group) : "",
                 .text = fmt::format("rank {} of {}{}{}", body.group.rank, body.group.size,
                                     words.empty() ? "" : ": ", words)};
    case SHARP_TRACE_CONNECTION:
      return Row{.type = "connection",
                 .peer = if_known(job.rank_of_name(body.connection.peer)),
                 .lane = lane_name(body.connection.lane),
                 .text = body.connection.ending == SHARP_ENDING_EVICTED ? "evicted" : words};
    case SHARP_TRACE_REGISTRATION:
      return Row{.type = "registration",
                 .lane = lane_name(body.registration.lane),
                 .bytes = body.registration.bytes,
                 .address = hex(body.registration.address),
                 .key = hex(body.registration.key)};
    case SHARP_TRACE_INTERFACE:
      return Row{.type = "interface", .lane = lane_name(body.interface.lane), .text = words};
    case SHARP_TRACE_ENDPOINT: return Row{.type = "endpoint", .text = words};
    default: return std::nullopt;
  }
}

}  // namespace sharp::trace
