#pragma once

#include <exception>
#include <string>
#include <vector>

// A failed libfabric call returns only a code, and sharp gives the cause in a warning.
namespace sharp::bench::doctor {

// Takes over libfabric's log. Call it once, before any other call of libfabric. If FI_LOG_LEVEL is
// set, the log still goes to standard error too.
void collect_warnings();

// The warnings of sharp since the last call.
std::vector<std::string> take_warnings();

// "cannot open an endpoint", with the latest warning, or failing that with this error.
std::string explain_failure_to_open(const std::exception& error);

}  // namespace sharp::bench::doctor
