#include "process.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace sharp::trace {
namespace {

std::string field(const auto& characters) {
  return one_line({characters, ::strnlen(characters, sizeof characters)});
}

// Bytes that no record has supplied stay null, and are shown as question marks.
void add_part(std::string& text, const sharp_trace_text& part) {
  const std::size_t size = std::min<std::size_t>(sizeof part.part, part.length - part.offset);
  text.resize(std::max(text.size(), part.offset + size));
  text.replace(part.offset, size, part.part, size);
}

// A later group of everybody may have another order than the one that MPI's records go by.
void add_membership(Endpoint& endpoint, const sharp_trace_group& group, std::uint64_t time) {
  if (!endpoint.largest || group.size > endpoint.largest->size ||
      (group.size == endpoint.largest->size && time < endpoint.largest_since)) {
    endpoint.largest = group;
    endpoint.largest_since = time;
  }
  if (group.group != 0) endpoint.groups.try_emplace(group.group, group);
}

}  // namespace

const std::string& Endpoint::text(std::uint16_t number) const {
  static const std::string none;
  const auto found = texts.find(number);
  return found == texts.end() ? none : found->second;
}

Process::Process(const std::filesystem::path& path)
    : source(path), host(field(header().host)), program(field(header().program)) {
  constexpr std::size_t kChunk = 2048;
  std::vector<Record> chunk;
  for (std::uint64_t position = 0; source.read(position, kChunk, chunk, skipped);) {
    for (const Record& record : chunk) take(record, endpoints[record.endpoint]);
  }
  for (auto& [number, endpoint] : endpoints) {
    for (auto& [id, text] : endpoint.texts) text = printable(text);
  }
  if (is_aggregator) {
    address = one_line(endpoints[address_text_.first].text(address_text_.second));
    // Those of several hosts may all listen on the same wildcard.
    if (address.starts_with("0.0.0.0:") || address.starts_with("[::]:")) {
      address = host + address.substr(address.rfind(':'));
    }
  }
  clock_offset = header().started_wall - header().started;
}

void Process::take(const Record& record, Endpoint& endpoint) {
  const std::uint64_t latest = std::max(record.begin, is_open(record) ? 0 : record.end);
  last_record = std::max(last_record, latest);
  if (!is_open(record) && record.type == SHARP_TRACE_JOIN) {
    first_join_end_ = std::min(first_join_end_, record.end);
  }
  if (!is_open(record) &&
      (record.type == SHARP_TRACE_COLLECTIVE || record.type == SHARP_TRACE_MPI)) {
    first_call_end_ = std::min(first_call_end_, record.end);
  }
  has_threads |= record.type == SHARP_TRACE_MPI && (record.as.mpi.flags & SHARP_MPI_THREADS) != 0;
  switch (record.type) {
    case SHARP_TRACE_TEXT: add_part(endpoint.texts[record.text], record.as.text); break;
    case SHARP_TRACE_ENDPOINT:
      endpoint.name = record.as.endpoint.name;
      has_open_endpoint |= is_open(record);
      break;
    case SHARP_TRACE_JOIN:
    case SHARP_TRACE_GROUP:
      add_membership(endpoint, record.as.group, record.begin);
      if (record.type == SHARP_TRACE_GROUP && record.text != 0) {
        endpoint.member_lists[record.as.group.group] = record.text;
      }
      has_communicated = true;
      break;
    case SHARP_TRACE_CLOCK:
      endpoint.least_delays[record.as.clock.peer].push_back(record.as.clock.least_delay);
      break;
    case SHARP_TRACE_COLLECTIVE:
      // The group's own record may have been overwritten since it closed.
      if (const auto& call = record.as.collective; !endpoint.groups.contains(call.group)) {
        add_membership(endpoint, {call.group, 0, call.rank, call.size, 0, 0, 0}, record.begin);
      }
      [[fallthrough]];
    case SHARP_TRACE_POINT_TO_POINT:
    case SHARP_TRACE_MPI:
      has_communicated = true;
      if (first_work == 0 || record.begin < first_work) first_work = record.begin;
      last_work = std::max(last_work, latest);
      break;
    case SHARP_TRACE_AGGREGATOR:
      is_aggregator = true;
      address_text_ = {record.endpoint, record.text};
      break;
    case SHARP_TRACE_SESSION:
      served_groups.insert(record.as.session.group);
      sessions.insert(record.as.session.session);
      break;
    case SHARP_TRACE_FRAGMENT: take_fragment(record, endpoint); break;
    default: break;
  }
}

// Both ends choose the same samples, which grow with the logarithm of a session's length.
void Process::take_fragment(const Record& record, Endpoint& endpoint) {
  const sharp_trace_fragment& fragment = record.as.fragment;
  const bool is_at_rank = fragment.host == SHARP_TRACE_NO_RANK;
  if (is_at_rank) endpoint.aggregators.try_emplace(fragment.session, record.text);
  if (record.status != SHARP_UCS_OK || fragment.flow != 0 || std::popcount(fragment.number) > 1 ||
      (!is_at_rank && fragment.host != 0)) {
    return;
  }
  FragmentTimes& times = sampled_fragments[{fragment.session, fragment.rank, fragment.number}];
  if (fragment.direction == SHARP_DIRECTION_SEND) {
    times.sent = record.begin;
  } else {
    times.received = record.end;
  }
}

std::uint64_t Process::last_seen() const {
  return std::max({header().started, last_record, header().last_poll, header().exited});
}

// A record that was open when the file went round may have begun long before those that were
// dropped. It ended after them, though.
Period Process::observed_period() const {
  const std::uint64_t end = has_open_endpoint || last_record == 0 ? last_alive() : last_record;
  const std::uint64_t first = first_work != 0 ? first_work : UINT64_MAX;
  std::uint64_t begin = header().dropped > 0 ? first_call_end_ : std::min(first_join_end_, first);
  if (begin == UINT64_MAX) begin = first_work != 0 ? first_work : header().started;
  return {std::min(begin, end), end};
}

std::uint64_t Process::time_spent_in(const Record& record) const {
  return is_open(record) ? std::max(last_alive(), record.begin) - record.begin : duration(record);
}

std::string Process::label() const {
  return fmt::format("pid {} on {}", header().pid, host);
}

}  // namespace sharp::trace
