#pragma once

#include "algo/team.hpp"
#include "plan/builder.hpp"

namespace sharp {

// A way for a team to allreduce a range of blocks, with at most `radix` members in an exchange.
// The range is as long as the scheme's layout says, and starts at a multiple of that length.
struct Scheme {
  Layout (*layout)(Rank members, Rank radix);
  void (*emit)(PlanBuilder& plan, const Team& team, Rank radix, Blocks range);
};

extern const Scheme kRecursiveMultiplying;
extern const Scheme kTree;
extern const Scheme kScatterGather;
extern const Scheme kRing;

// The layout of a scheme that always sends the whole chunk.
constexpr Layout whole_chunk(Rank /*members*/, Rank /*radix*/) {
  return {};
}

}  // namespace sharp
