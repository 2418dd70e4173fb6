#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/plan.hpp"

namespace sharp {

// A plan whose messages are all of one size and in one round, as those of short collectives on a
// host mostly are. In this form it can be run with nothing left to look up.
struct OneRound {
  struct Transfer {
    Rank peer;
    std::uint32_t section;  // Of the input for a send, and of the output for a receive.
    bool repeats;           // The send before it has the same data.
    bool is_sole = false;   // No other send has.
  };

  // From a section of the input to one of the output.
  struct Move {
    std::uint32_t from;
    std::uint32_t to;
  };

  // Empty for any other plan.
  static std::optional<OneRound> of(const Plan& plan);

  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  std::optional<Move> copy;
  std::optional<Move> reduction;  // Then all the receives are its operands.
  std::uint32_t position = 0;     // The rank's own among them.
};

}  // namespace sharp
