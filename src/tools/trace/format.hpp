#pragma once

#include <sharp/trace.h>

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "base/collective.hpp"

// Formats the values in a trace for people to read.
namespace sharp::trace {

// A value that this release does not know gives something like "lane 7".
std::string lane_name(std::uint8_t lane);
std::string tier_name(std::uint8_t tier);
std::string kind_name(std::uint8_t kind);
std::string collective_name(std::uint8_t collective);
const char* direction_name(std::uint8_t direction);

std::string group_name(std::uint64_t identity);

// Such as "allreduce of 4 double with sum". Equal exactly when two calls agree.
std::string describe_call(const sharp_trace_collective& call);

std::string format_bytes(std::uint64_t bytes);
std::string format_duration(std::uint64_t nanoseconds);
// Such as "12.5%".
std::string format_share(std::uint64_t part, std::uint64_t whole);
// Such as "1 file" or "2 files".
std::string counted(std::uint64_t count, std::string_view noun);
// Such as "rank 2" or "ranks 0-3, 7". A long list is cut short.
std::string format_ranks(const std::set<Rank>& ranks);

// Valid UTF-8 with no control characters but for newlines, whatever a file held.
std::string printable(std::string_view text);
// The same, and no newlines.
std::string one_line(std::string_view text);

}  // namespace sharp::trace
