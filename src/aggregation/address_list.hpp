#pragma once

#include <string_view>
#include <vector>

#include "aggregation/options.hpp"

// Readers of addresses as people write them. They throw Error(Status::invalid) with the cause, and
// resolve no name.
namespace sharp::aggregation {

// HOST:PORT or [IPv6]:PORT. Port 0 is for a listener, to which the system then gives a free one.
Address parse_address(std::string_view text, bool allows_port_zero = false);

// Addresses with commas, semicolons or white space between them, or the path of a file of those, in
// which # starts a comment.
std::vector<Address> read_address_list(std::string_view value);

}  // namespace sharp::aggregation
