#pragma once

#include <array>
#include <csignal>
#include <cstddef>

#include "base/shared_library.hpp"

namespace sharp::ucx {

// Loads one of UCX's libraries. As it loads, UCX takes over the signals of a crash, and SIGHUP too,
// so this gives them back to the host program.
inline SharedLibrary load_library(const char* file) {
  constexpr std::array kSignals{SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
  std::array<struct sigaction, kSignals.size()> actions{};
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], nullptr, &actions[i]);
  const SharedLibrary library(file);
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], &actions[i], nullptr);
  return library;
}

}  // namespace sharp::ucx
