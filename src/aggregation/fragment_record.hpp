#pragma once

#include <sharp/trace.h>

#include <cstdint>

#include "aggregation/wire.hpp"
#include "trace/transfer.hpp"

namespace sharp::aggregation {

// What both ends record of a fragment or its result.
inline sharp_trace_fragment describe_fragment(std::uint64_t group, Rank rank, const Grant& grant,
                                              const Frame& frame, Direction direction) {
  return {.group = group,
          .sequence = frame.sequence,
          .session = grant.session,
          .bytes = frame.size,
          .number = frame.number,
          .rank = rank,
          .host = SHARP_TRACE_NO_RANK,
          .flow = frame.flow,
          .direction = code(direction),
          .by_verbs = static_cast<std::uint8_t>(grant.by_verbs != 0)};
}

}  // namespace sharp::aggregation
