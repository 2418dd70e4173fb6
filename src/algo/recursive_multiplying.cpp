// Recursive multiplying (Ruefenacht, Bull and Booth, 2016). In each round the members of a small
// team all send each other the whole vector and all reduce it in the same order, so the number of
// ranks whose sum a rank holds is multiplied by the team's size. Radix 2 is recursive doubling. A
// radix of at least the rank count is the flat scheme of a single round, which on shared memory
// costs each rank one write.

#include "algo/patterns.hpp"
#include "algo/rounds.hpp"
#include "algo/schemes.hpp"

namespace sharp {
namespace {

void emit_recursive_multiplying(PlanBuilder& plan, const Team& team, Rank max_radix, Blocks range) {
  const Rounds rounds = factor(team.size(), max_radix);
  on_core(plan, team, rounds.members, range, [&](const Team& core) {
    Rank stride = 1;
    for (const Rank radix : rounds.radices) {
      const Team partners = core.along(stride, radix);
      borrow_from_others(plan, partners, range);
      plan.send(partners.others(), range);
      plan.wait();
      plan.reduce(partners.me, range);
      stride *= radix;
    }
  });
}

}  // namespace

constinit const Scheme kRecursiveMultiplying{whole_chunk, emit_recursive_multiplying};

}  // namespace sharp
