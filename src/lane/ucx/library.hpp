#pragma once

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <set>
#include <string>

#include "base/memory_hooks.hpp"
#include "base/parse.hpp"
#include "base/shared_library.hpp"

namespace sharp::ucx {

// UCX installs its memory hooks when it is first loaded, unless its settings say otherwise.
inline bool would_install_hooks() {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);  // NOLINT(*-mt-unsafe)
    return to_lower(value != nullptr ? value : "");
  };
  return !SharedLibrary::is_loaded("libucs.so.0") && setting("UCX_MEM_MMAP_HOOK_MODE") != "none" &&
         !std::set<std::string>{"n", "no", "0"}.contains(setting("UCX_MEM_EVENTS"));
}

// Loads one of UCX's libraries, unless its memory hooks would displace others. As it loads, UCX
// takes over the signals of a crash, and SIGHUP too, so this gives them back to the host program.
inline SharedLibrary load_library(const char* file) {
  if (const char* hooked = would_install_hooks() ? find_hooked_memory_function() : nullptr) {
    throw Error(Status::unsupported,
                "another library has hooked {}, and UCX would displace that hook unless "
                "UCX_MEM_EVENTS=no is set",
                hooked);
  }
  constexpr std::array kSignals{SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
  std::array<struct sigaction, kSignals.size()> actions{};
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], nullptr, &actions[i]);
  const SharedLibrary library(file);
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], &actions[i], nullptr);
  return library;
}

}  // namespace sharp::ucx
