#include "process.hpp"

#include <fmt/core.h>

#include <algorithm>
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

void add_membership(Endpoint& endpoint, const sharp_trace_group& group) {
  if (!endpoint.largest || group.size > endpoint.largest->size) endpoint.largest = group;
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
  clock_offset = header().started_wall - header().started;
}

void Process::take(const Record& record, Endpoint& endpoint) {
  const std::uint64_t latest = std::max(record.begin, is_open(record) ? 0 : record.end);
  last_record = std::max(last_record, latest);
  switch (record.type) {
    case SHARP_TRACE_TEXT: add_part(endpoint.texts[record.text], record.as.text); break;
    case SHARP_TRACE_ENDPOINT:
      endpoint.name = record.as.endpoint.name;
      has_open_endpoint |= is_open(record);
      break;
    case SHARP_TRACE_JOIN:
    case SHARP_TRACE_GROUP:
      add_membership(endpoint, record.as.group);
      has_communicated = true;
      break;
    case SHARP_TRACE_CLOCK:
      endpoint.least_delays[record.as.clock.peer].push_back(record.as.clock.least_delay);
      break;
    case SHARP_TRACE_COLLECTIVE:
      // The group's own record may have been overwritten since it closed.
      if (const auto& call = record.as.collective; !endpoint.groups.contains(call.group)) {
        add_membership(endpoint, {call.group, 0, call.rank, call.size, 0, 0, 0});
      }
      [[fallthrough]];
    case SHARP_TRACE_POINT_TO_POINT:
      has_communicated = true;
      if (first_work == 0 || record.begin < first_work) first_work = record.begin;
      last_work = std::max(last_work, latest);
      break;
    default: break;
  }
}

std::uint64_t Process::last_seen() const {
  return std::max({header().started, last_record, header().last_poll, header().exited});
}

std::uint64_t Process::time_spent_in(const Record& record) const {
  return is_open(record) ? std::max(last_seen(), record.begin) - record.begin : duration(record);
}

std::string Process::label() const {
  return fmt::format("pid {} on {}", header().pid, host);
}

}  // namespace sharp::trace
