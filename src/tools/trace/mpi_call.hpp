#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "job.hpp"

// Reads the records of calls that MPI ran.
namespace sharp::trace {

std::string mpi_name(const Record& record, const Endpoint& endpoint);

// Reads a list like "0,4-6,8-16/4". One that is not valid for a job of this size gives no ranks.
std::set<Rank> parse_ranks(std::string_view list, Rank size);
// The text of a group's record. Empty if it is not a list of `count` ranks.
std::vector<Rank> parse_members(std::string_view list, std::size_t count);

}  // namespace sharp::trace
