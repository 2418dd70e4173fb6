#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/plan.hpp"

namespace sharp {

// A plan sorted into rounds, for a vector that is one chunk of whole sections. In this
// form it can be run with no step to decode.
struct ShortPlan {
  struct Transfer {
    Rank peer;
    Place range;
    bool has_one_receiver = false;  // No other send of the round has the same data.
    bool same_as_previous = false;  // It has the data of the send before it.
  };

  struct Move {
    Place from;
    Place to;
  };

  // Its parts run in this order, except that the receives complete after the copies.
  struct Round {
    std::vector<Transfer> receives;
    std::vector<Transfer> sends;
    std::vector<Move> copies;
    std::optional<Move> reduction;  // Then the receives are its other operands, and have no range.
    std::uint32_t position = 0;     // Of the rank's own among them.
    std::optional<Place> included;  // The other operand, in a round without receives.
  };

  // Empty if the plan has loops, uneven blocks, or a round that does not fit this form.
  static std::optional<ShortPlan> of(const Plan& plan);

  std::vector<Round> rounds;
  // It has rounds, each with one send and one receive at most, which are of one block.
  bool is_pairwise = false;
  bool is_one_way = false;  // It only sends, or only receives.
};

}  // namespace sharp
