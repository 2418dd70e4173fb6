// Reduces up a tree and broadcasts down it. That is twice the rounds of recursive multiplying, but
// only 2(p - 1) messages in all, and on shared memory a parent serves its children with one write.

#include "algo/patterns.hpp"
#include "algo/schemes.hpp"

namespace sharp {
namespace {

void emit_tree(PlanBuilder& plan, const Team& team, Rank radix, Blocks range) {
  reduce_to_first(plan, team, radix, range);
  spread_from_first(plan, team, radix, range);
}

}  // namespace

constinit const Scheme kTree{whole_chunk, emit_tree};

}  // namespace sharp
