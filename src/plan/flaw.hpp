#pragma once

#include <utility>

#include "base/collective.hpp"
#include "base/status.hpp"

// How the verifier reports what is wrong with a rank's plan.
namespace sharp {

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void reject(Rank rank, fmt::format_string<Args...> flaw,
                                                   Args&&... args) {
  throw Error(Status::invalid, "rank {} {}", rank, fmt::format(flaw, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool holds, Rank rank, fmt::format_string<Args...> flaw, Args&&... args) {
  if (!holds) reject(rank, flaw, std::forward<Args>(args)...);
}

}  // namespace sharp
