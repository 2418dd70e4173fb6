#pragma once

#include "algo/team.hpp"
#include "plan/builder.hpp"

// The exchanges that the schemes are made of.
namespace sharp {

// Borrows `blocks` from every other member, in team order, which is then the operand order.
void borrow_from_others(PlanBuilder& plan, const Team& team, Blocks blocks);

// Up and down a k-nomial tree whose root is the team's first member.
void reduce_to_first(PlanBuilder& plan, const Team& team, Rank radix, Blocks blocks);
void spread_from_first(PlanBuilder& plan, const Team& team, Rank radix, Blocks blocks);

// Member i's share of a range: `first_share`, moved on by i times `pitch` blocks.
struct Shares {
  Blocks first_share;
  std::uint32_t pitch = 0;

  Blocks of(Rank member) const { return {first_share.first + member * pitch, first_share.count}; }
};

// One round each. After the first, every member holds the reduction of its share; after the
// second, it holds everybody's.
void reduce_scatter(PlanBuilder& plan, const Team& team, Shares shares);
void allgather(PlanBuilder& plan, const Team& team, Shares shares);

// Runs `scheme` on the first `core` members only. Each of the others hands its data to one of
// them beforehand, and gets the result back afterwards.
template <class CoreScheme>
void on_core(PlanBuilder& plan, const Team& team, Rank core, Blocks range, CoreScheme scheme) {
  constexpr Rank kRadix = 8;
  const Team column = team.along(core, team.size());
  plan.in_pieces(range, [&](Blocks piece) { reduce_to_first(plan, column, kRadix, piece); });
  if (team.me < core) scheme(team.first(core));
  plan.in_pieces(range, [&](Blocks piece) { spread_from_first(plan, column, kRadix, piece); });
}

}  // namespace sharp
