#pragma once

#include <algorithm>
#include <span>

#include "algo/team.hpp"
#include "plan/builder.hpp"

// The exchanges that the schemes are made of.
namespace sharp {

// Borrows `blocks` from every other member, in team order, which is then the operand order.
void borrow_from_others(PlanBuilder& plan, const Team& team, Blocks blocks, Rank part = 0);

// Up a k-nomial tree to any member, with the operands in team order.
void reduce_to_member(PlanBuilder& plan, const Team& team, Rank radix, Rank collector,
                      Blocks blocks);

// Up and down a k-nomial tree whose root is the team's first member.
void reduce_to_first(PlanBuilder& plan, const Team& team, Rank radix, Blocks blocks);
void spread_from_first(PlanBuilder& plan, const Team& team, Rank radix, Blocks blocks);

// The same tree for sections of the work buffer. Member i's are from starts[i] to starts[i + 1].
void gather_to_first(PlanBuilder& plan, const Team& team, Rank radix,
                     std::span<const std::uint32_t> starts);
void scatter_from_first(PlanBuilder& plan, const Team& team, Rank radix,
                        std::span<const std::uint32_t> starts);

// Has `round(first, end)` add the steps for as many of some peers as a round can receive from.
template <class Round>
void in_rounds(PlanBuilder& plan, Rank first, Rank end, Round round) {
  for (; first < end; first += kMaxFanIn) {
    round(first, std::min<Rank>(first + kMaxFanIn, end));
    plan.wait();
  }
}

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

// Each member beyond the first `core` hands its data to one of those, and gets the result back.
void fold_into_core(PlanBuilder& plan, const Team& team, Rank core, Blocks range);
void unfold_from_core(PlanBuilder& plan, const Team& team, Rank core, Blocks range);

// Runs `scheme` on the first `core` members only.
template <class CoreScheme>
void on_core(PlanBuilder& plan, const Team& team, Rank core, Blocks range, CoreScheme scheme) {
  fold_into_core(plan, team, core, range);
  if (team.me < core) scheme(team.first(core));
  unfold_from_core(plan, team, core, range);
}

// Gives the first member what recursive doubling would give all, bit for bit.
void reduce_as_doubling_does(PlanBuilder& plan, const Team& team, Blocks range);

}  // namespace sharp
