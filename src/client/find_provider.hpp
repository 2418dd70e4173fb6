#pragma once

#include <initializer_list>
#include <string>

// Finds the parts of sharp that were built or installed with the calling program or library. All
// paths are relative to the caller's own file, so that an installation can be moved.
namespace sharp::client {

// The path of `file` in the first of those folders that has it, or nothing.
std::string find_beside(const std::string& file, std::initializer_list<const char*> folders);

// The path of libsharp-fi.so, or nothing.
std::string find_own_provider();

// Adds that provider to FI_PROVIDER_PATH, unless that names one already. For programs only: call it
// before any other thread starts, and before libfabric does.
void add_provider_to_path();

}  // namespace sharp::client
