#include "algo/patterns.hpp"

#include <ranges>
#include <vector>

namespace sharp {
namespace {

// The levels of the tree at which this rank has a parent or children, from the leaves up. Each is
// a team whose first member is the parent.
std::vector<Team> families(const Team& team, Rank radix) {
  std::vector<Team> levels;
  for (std::uint64_t stride = 1; stride < team.size() && team.me % stride == 0; stride *= radix) {
    Team family = team.along(stride, radix);
    if (family.size() > 1) levels.push_back(std::move(family));
  }
  return levels;
}

}  // namespace

void borrow_from_others(PlanBuilder& plan, const Team& team, Blocks blocks) {
  for (Rank member = 0; member < team.size(); ++member) {
    if (member != team.me) plan.borrow(team[member], blocks);
  }
}

void reduce_to_first(PlanBuilder& plan, const Team& team, Rank radix, Blocks blocks) {
  for (const Team& family : families(team, radix)) {
    if (family.me == 0) {
      borrow_from_others(plan, family, blocks);
      plan.wait();
      plan.reduce(0, blocks);
    } else {
      plan.send(family[0], blocks);
      plan.wait();
    }
  }
}

void spread_from_first(PlanBuilder& plan, const Team& team, Rank radix, Blocks blocks) {
  const std::vector<Team> levels = families(team, radix);
  for (const Team& family : std::views::reverse(levels)) {
    if (family.me == 0) {
      plan.send(family.others(), blocks);
    } else {
      plan.receive(family[0], blocks);
    }
    plan.wait();
  }
}

void reduce_scatter(PlanBuilder& plan, const Team& team, Shares shares) {
  if (team.size() == 1) return;
  borrow_from_others(plan, team, shares.of(team.me));
  for (Rank ahead = 1; ahead < team.size(); ++ahead) {
    const Rank member = (team.me + ahead) % team.size();
    plan.send(team[member], shares.of(member));
  }
  plan.wait();
  plan.reduce(team.me, shares.of(team.me));
}

void allgather(PlanBuilder& plan, const Team& team, Shares shares) {
  if (team.size() == 1) return;
  for (Rank member = 0; member < team.size(); ++member) {
    if (member != team.me) plan.receive(team[member], shares.of(member));
  }
  plan.send(team.others(), shares.of(team.me));
  plan.wait();
}

}  // namespace sharp
