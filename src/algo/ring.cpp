// The ring (Patarasuk and Yuan, 2009). Each of p blocks goes round once collecting contributions,
// and once more to deliver the sum. It sends the least possible data for any p and talks to two
// neighbours only, at the price of 2(p - 1) rounds, which other chunks in flight fill in.

#include "algo/schemes.hpp"

namespace sharp {
namespace {

Layout lay_out_ring(Rank members, Rank /*radix*/) {
  return {.blocks = members, .widest = 1};
}

void emit_ring(PlanBuilder& plan, const Team& team, Rank /*radix*/, Blocks range) {
  const Rank p = team.size();
  if (p == 1) return;
  const Rank left = team.behind(1);
  const Rank right = team.ahead(1);
  // The block that is `steps` behind this rank's own. Each pass of a loop goes one further back.
  const auto behind = [&](Rank steps) {
    return Blocks{range.first + (team.me + p - steps) % p, 1};
  };
  const std::uint32_t backwards = p - 1;

  const Buffer contribution = plan.own();
  const auto accumulate = [&](Rank round) {
    plan.borrow(left, behind(round + 1));
    plan.send(right, behind(round));
    plan.wait();
    plan.reduce(contribution, 1, behind(round + 1));
  };
  accumulate(0);  // Sends this rank's own block; later rounds send partial sums.
  plan.loop(p - 2, backwards, p, [&] { accumulate(1); });

  plan.loop(p - 1, backwards, p, [&] {
    plan.receive(left, behind(0));
    plan.send(right, behind(p - 1));
    plan.wait();
  });
}

}  // namespace

constinit const Scheme kRing{lay_out_ring, emit_ring};

}  // namespace sharp
